//! Calls a checkpointed vertex's initializer: once, or again and again if the input is followed.

use super::{Context, Layout, Sources, Vertex};
use crate::api::Purpose;
use crate::limits;
use crate::machine::StreamEvent;
use heddle_proto::control::TaskInput;
use heddle_proto::{Failure, VertexId};

pub(super) struct Listing {
    followed: bool,
    /// Its splits are known, from a listing or a checkpoint.
    pub(super) known: bool,
    due: bool,
    /// Names the one timer that counts.
    next_at_ms: Option<u64>,
    /// In a row.
    failures: u32,
}

impl Listing {
    pub(super) fn of(vertex: VertexId, layout: &Layout) -> Option<Self> {
        let followed = layout.plan.vertex(vertex).input.as_ref()?.source.follow;
        let listing = Self { followed, known: false, due: true, next_at_ms: None, failures: 0 };
        layout.is_checkpointed(vertex).then_some(listing)
    }

    pub(super) fn restore(&mut self) {
        self.known = true;
        self.due &= self.followed;
    }

    pub(super) fn wake(&mut self, at_ms: u64) {
        self.due |= self.next_at_ms.take_if(|next_ms| *next_ms == at_ms).is_some();
    }

    fn sleep(&mut self, vertex: VertexId, cx: &mut Context) {
        self.due = false;
        let input = cx.layout.plan.vertex(vertex).input.as_ref();
        if let Some(input) = input.filter(|_| self.followed) {
            let after_ms = input.source.discover_ms;
            let at_ms = *self.next_at_ms.insert(cx.now_ms + after_ms);
            cx.start_timer(after_ms, Purpose::Discover { vertex, at_ms });
        }
    }
}

impl Vertex {
    pub(super) fn discover(&mut self, sources: Sources, cx: &mut Context) -> Result<(), Failure> {
        let is_due = self.listing.as_ref().is_some_and(|listing| listing.due);
        match (&cx.layout.plan.vertex(self.id).input, self.slots) {
            (Some(input), Some(slots)) if is_due && !self.paused && self.parallelism.is_some() => {
                self.list_input(input, slots, sources, cx)
            }
            _ => Ok(()),
        }
    }

    /// The vertices whose events later listings need must be done too, while there are slots.
    pub(super) fn is_listed(&self, sources: Sources, layout: &Layout) -> bool {
        let Some(listing) = &self.listing else { return true };
        let mut senders = layout.plan.vertex(self.id).input.iter().flat_map(|input| &input.after);
        let has_sent = |&sender: &VertexId| sources.vertices[sender as usize].has_all_winners();
        listing.known && (!listing.followed || senders.all(has_sent))
    }

    pub(super) fn pass_on_listing(&mut self, inputs: Vec<TaskInput>, cx: &mut Context) {
        let Some(listing) = &mut self.listing else { return };
        (listing.known, listing.failures) = (true, 0);
        listing.sleep(self.id, cx);
        let splits = inputs.iter().flat_map(|input| input.splits.iter().cloned()).collect();
        cx.tell_stream(StreamEvent::Listed(self.id, splits));
    }

    /// A job that has splits to read outlasts a passing fault in finding more.
    pub(super) fn list_again_after(
        &mut self,
        failure: Failure,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let Some(listing) = self.listing.as_mut().filter(|it| it.known && !failure.fatal) else {
            return Err(failure);
        };
        listing.failures += 1;
        if listing.failures >= limits::FAILED_LISTINGS {
            return Err(failure.within(format!("after {} listings in a row", listing.failures)));
        }
        let name = &cx.layout.plan.vertex(self.id).name;
        cx.warn(failure.within(format!("looking for new input for vertex `{name}`")));
        listing.sleep(self.id, cx);
        Ok(())
    }
}
