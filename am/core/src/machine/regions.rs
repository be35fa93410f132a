//! A job's regions: the tasks that start together, share slots, and start again together.
//!
//! A region is whole while each of its tasks works or is done. One that is not is recalled: all its
//! work is thrown away, and with it whatever was made from that.

use super::attempt::Placement;
use super::stream::Slot;
use super::vertex::{Span, Standing};
use super::{Context, Coordinator, Layout, TaskEvent, Vertex, VertexEvent};
use crate::api::Purpose;
use crate::event::InJob;
use crate::limits;
use crate::scheduler::{Contact, Group, SchedulerEvent, Wishes};
use heddle_proto::plan::Gang;
use heddle_proto::stream::Deployment;
use heddle_proto::{TaskId, VertexId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum RegionEvent {
    /// Something has changed for the vertex, and for these of its tasks in particular.
    Changed(VertexId, Vec<u32>),
    /// No checkpoint is being completed any more.
    CheckpointOver,
    Review,
    /// The task's region is not to start for this long.
    Delay(TaskId, u64),
    DelayOver {
        vertex: VertexId,
        task: u32,
        at_ms: u64,
    },
    /// A worker for each slot of the request with this number.
    Granted(u64, Vec<Contact>),
    /// The request has waited long enough beside regions that hold slots.
    Regroup(u64),
    /// The task's attempt has ended.
    Vacated(TaskId),
    /// Their regions are to start again, where the coordinator now wishes.
    Move(Vec<Slot>),
    /// A worker has turned out to have some of the job's state.
    StateFound,
    Stop,
}

/// A gang's position in the plan's, and a region's among the gang's.
type RegionId = (usize, u32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// By the request with this number.
    Queued(u64),
    Running,
}

/// The regions of one gang, by index. One that is in neither `deployed` nor `owed` is done.
#[derive(Default)]
struct Troop {
    /// Every vertex has its tasks.
    is_formed: bool,
    /// Those for which something has changed since the last review.
    unsure: BTreeSet<u32>,
    deployed: BTreeMap<u32, Stage>,
    owed: BTreeSet<u32>,
    /// Those owed that wait only for what all of the gang's regions wait for.
    lined_up: BTreeSet<u32>,
    /// Each with the time that names its timer.
    delayed: BTreeMap<u32, u64>,
}

#[derive(Default)]
pub(crate) struct Regions {
    /// For the gangs that are not a vertex alone, whose tasks start one by one.
    troops: BTreeMap<usize, Troop>,
    unsure: BTreeSet<usize>,
    requests: BTreeMap<u64, Vec<RegionId>>,
    /// By gang and task index, with the number of attempts in each.
    slots: BTreeMap<(usize, u32), (WorkerId, u32)>,
    /// Of requests and deployments.
    next_number: u64,
    review_queued: bool,
    stopped: bool,
}

/// What the regions may read of the rest of their job.
#[derive(Clone, Copy)]
struct View<'a> {
    vertices: &'a [Vertex],
    layout: &'a Layout,
    stream: Option<&'a Coordinator>,
}

impl<'a> View<'a> {
    fn gang(self, gang: usize) -> &'a Gang {
        &self.layout.gangs.all[gang]
    }

    fn members(self, gang: usize) -> impl Iterator<Item = &'a Vertex> {
        self.gang(gang).vertices.iter().map(move |&vertex| &self.vertices[vertex as usize])
    }

    fn region_of(self, vertex: VertexId, task: u32) -> RegionId {
        let gang = self.layout.gangs.index_of(vertex);
        (gang, if self.gang(gang).pointwise { task } else { 0 })
    }

    fn span(self, (gang, index): RegionId) -> Span {
        self.gang(gang).pointwise.then_some(index)
    }

    /// How many slots the region takes.
    fn width(self, region: RegionId) -> usize {
        self.members(region.0).map(|it| it.tasks_in(self.span(region)).len()).max().unwrap_or(0)
    }

    fn wishes(self, regions: &[RegionId]) -> Wishes {
        let slots = regions.iter().filter(|it| self.gang(it.0).checkpointed).flat_map(|&region| {
            let first = self.span(region).unwrap_or(0);
            (first..).take(self.width(region)).map(move |task| (region.0, task))
        });
        slots.filter_map(|slot| Some(self.stream?.wishes(slot, self.layout))).collect()
    }

    fn standing(self, region: RegionId) -> Standing {
        let standings = self.members(region.0).map(|it| it.standing(self.span(region)));
        standings.fold(Standing::default(), std::ops::Add::add)
    }

    fn is_forwarded(self, region: RegionId) -> bool {
        let span = self.span(region);
        self.members(region.0).all(|it| it.is_forwarded(span, self.vertices, self.layout))
    }

    fn can_deploy(self, gang: usize) -> bool {
        self.members(gang).all(|it| it.can_deploy(self.vertices, self.layout))
    }

    fn tell(self, region: RegionId, event: fn(Span) -> VertexEvent, cx: &mut Context) {
        for &vertex in &self.gang(region.0).vertices {
            cx.tell_vertex(vertex, event(self.span(region)));
        }
    }
}

impl Regions {
    pub(crate) fn new(layout: &Layout) -> Self {
        let gangs = layout.gangs.all.iter().enumerate();
        let ganged = gangs.filter(|(_, gang)| gang.has_regions());
        Self { troops: ganged.map(|(at, _)| (at, Troop::default())).collect(), ..Self::default() }
    }

    /// For a job that is resumed. A grant to one of its earlier requests must stay stale.
    pub(crate) fn successor(&self, layout: &Layout) -> Self {
        Self { next_number: self.next_number, ..Self::new(layout) }
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.troops.values().any(|troop| !troop.delayed.is_empty())
    }

    pub(crate) fn handle(
        &mut self,
        event: RegionEvent,
        vertices: &[Vertex],
        stream: Option<&Coordinator>,
        cx: &mut Context,
    ) {
        let view = View { vertices, layout: cx.layout, stream };
        match event {
            RegionEvent::Granted(number, contacts) => {
                return self.place(number, contacts, view, cx);
            }
            RegionEvent::Vacated(task) => return self.vacate(task, cx),
            _ if self.stopped => return,
            RegionEvent::Review => return self.review(view, cx),
            RegionEvent::Stop => {
                self.stopped = true;
                for number in std::mem::take(&mut self.requests).into_keys() {
                    cx.tell_scheduler(SchedulerEvent::WithdrawGroup(cx.job, number));
                }
                return;
            }
            RegionEvent::Changed(vertex, tasks) => {
                let (gang, _) = view.region_of(vertex, 0);
                self.unsure.insert(gang);
                match view.gang(gang).pointwise {
                    true => self.troop(gang).unsure.extend(tasks),
                    false => self.doubt((gang, 0)),
                }
            }
            RegionEvent::CheckpointOver => {}
            RegionEvent::Move(slots) => {
                for (gang, task) in slots {
                    let region = view.region_of(view.gang(gang).vertices[0], task);
                    if self.troop(gang).deployed.get(&region.1) == Some(&Stage::Running) {
                        self.recall(region, view, cx);
                    }
                }
            }
            RegionEvent::StateFound => {
                for (&number, regions) in &self.requests {
                    let wishes = view.wishes(regions);
                    cx.tell_scheduler(SchedulerEvent::Prefer(cx.job, number, wishes));
                }
            }
            RegionEvent::Delay(TaskId { vertex, index: task, .. }, delay_ms) => {
                let (region, at_ms) = (view.region_of(vertex, task), cx.now_ms + delay_ms);
                self.troop(region.0).delayed.insert(region.1, at_ms);
                self.doubt(region);
                cx.start_timer(delay_ms, Purpose::RegionDelay { vertex, task, at_ms });
            }
            // The timer may be older than the plan.
            RegionEvent::DelayOver { vertex, .. } if vertex as usize >= vertices.len() => {}
            RegionEvent::DelayOver { vertex, task, at_ms } => {
                let (gang, index) = view.region_of(vertex, task);
                if let Some(troop) = self.troops.get_mut(&gang)
                    && troop.delayed.get(&index) == Some(&at_ms)
                {
                    troop.delayed.remove(&index);
                    self.doubt((gang, index));
                }
            }
            RegionEvent::Regroup(number) => self.regroup(number, view, cx),
        }
        if !std::mem::replace(&mut self.review_queued, true) {
            cx.review_at_rest(InJob::Regions(RegionEvent::Review));
        }
    }

    fn troop(&mut self, gang: usize) -> &mut Troop {
        self.troops.entry(gang).or_default()
    }

    fn doubt(&mut self, (gang, index): RegionId) {
        self.unsure.insert(gang);
        self.troop(gang).unsure.insert(index);
    }

    fn review(&mut self, view: View, cx: &mut Context) {
        self.review_queued = false;
        let gangs = std::mem::take(&mut self.unsure);
        let mut recalled = false;
        for &gang in &gangs {
            let troop = self.troop(gang);
            troop.is_formed = view.members(gang).all(|it| it.parallelism().is_some());
            if troop.is_formed {
                for index in std::mem::take(&mut troop.unsure) {
                    recalled |= self.assess((gang, index), view, cx);
                }
            }
        }
        // A recall may undo another region's input, and is followed by a further review.
        if recalled {
            return self.unsure.extend(gangs);
        }
        for gang in gangs.into_iter().filter(|&gang| !view.gang(gang).checkpointed) {
            if !self.troop(gang).lined_up.is_empty() && view.can_deploy(gang) {
                for index in std::mem::take(&mut self.troop(gang).lined_up) {
                    if view.is_forwarded((gang, index)) {
                        self.deploy(vec![(gang, index)], view, cx);
                    }
                }
            }
        }
        // They restore from the checkpoint that is being completed, or not, once that is known.
        if view.stream.is_some_and(|stream| !stream.is_unsettled()) {
            self.deploy_checkpointed(view, cx);
        }
    }

    /// Returns whether the region was recalled.
    fn assess(&mut self, region: RegionId, view: View, cx: &mut Context) -> bool {
        let Standing { tasks, working, busy, won, done } = view.standing(region);
        let (troop, index) = (self.troop(region.0), region.1);
        troop.owed.remove(&index);
        troop.lined_up.remove(&index);
        let stage = troop.deployed.get(&index).copied();
        if done == tasks && !matches!(stage, Some(Stage::Queued(_))) {
            troop.deployed.remove(&index);
            return false;
        }
        if stage.is_some() && working > 0 && working + done == tasks {
            return false;
        }
        if stage.is_some() || won + working > 0 {
            self.recall(region, view, cx);
            return true;
        }
        troop.owed.insert(index);
        if busy == 0 && !troop.delayed.contains_key(&index) && view.is_forwarded(region) {
            troop.lined_up.insert(index);
        }
        false
    }

    fn recall(&mut self, region: RegionId, view: View, cx: &mut Context) {
        let mut regions = vec![region];
        if let Some(&Stage::Queued(number)) = self.troop(region.0).deployed.get(&region.1) {
            cx.tell_scheduler(SchedulerEvent::WithdrawGroup(cx.job, number));
            regions = self.requests.remove(&number).unwrap_or(regions);
        }
        for region in regions {
            self.troop(region.0).deployed.remove(&region.1);
            self.doubt(region);
            view.tell(region, VertexEvent::Recall, cx);
        }
    }

    /// No checkpoint can be taken without all of them, so they take slots all at once or not at all.
    fn deploy_checkpointed(&mut self, view: View, cx: &mut Context) {
        let troops = || self.troops.iter().filter(|&(&gang, _)| view.gang(gang).checkpointed);
        let is_ready = |(&gang, troop): (&usize, &Troop)| {
            troop.is_formed
                && troop.owed.len() == troop.lined_up.len()
                && (troop.owed.is_empty() || view.can_deploy(gang))
        };
        if !troops().all(is_ready) {
            return;
        }
        let owed = troops().flat_map(|(&gang, it)| it.owed.iter().map(move |&index| (gang, index)));
        let regions: Vec<_> = owed.collect();
        if regions.is_empty() || !regions.iter().all(|&region| view.is_forwarded(region)) {
            return;
        }
        if troops().any(|(_, troop)| !troop.deployed.is_empty()) {
            cx.start_timer(limits::REGROUP_MS, Purpose::Regroup(self.next_number));
        }
        self.deploy(regions, view, cx);
    }

    /// Otherwise two jobs could each hold for ever the slots that the other lacks.
    fn regroup(&mut self, number: u64, view: View, cx: &mut Context) {
        if self.requests.contains_key(&number) {
            let troops = self.troops.iter().filter(|&(&gang, _)| view.gang(gang).checkpointed);
            let deployed =
                troops.flat_map(|(&gang, it)| it.deployed.keys().map(move |&at| (gang, at)));
            for region in Vec::from_iter(deployed) {
                self.recall(region, view, cx);
            }
        }
    }

    fn deploy(&mut self, regions: Vec<RegionId>, view: View, cx: &mut Context) {
        let number = self.draw_number();
        for &region in &regions {
            let troop = self.troop(region.0);
            troop.owed.remove(&region.1);
            troop.lined_up.remove(&region.1);
            troop.deployed.insert(region.1, Stage::Queued(number));
            view.tell(region, VertexEvent::Deploy, cx);
        }
        let slots = regions.iter().map(|&region| view.width(region) as u32).sum();
        let endless = view.gang(regions[0].0).checkpointed;
        let group = Group { slots, endless, wishes: view.wishes(&regions) };
        cx.tell_scheduler(SchedulerEvent::RequestGroup(cx.job, number, group));
        self.requests.insert(number, regions);
    }

    fn place(&mut self, number: u64, contacts: Vec<Contact>, view: View, cx: &mut Context) {
        let mut contacts = contacts.into_iter();
        let mut restorers = BTreeMap::new();
        for region in self.requests.remove(&number).unwrap_or_default() {
            self.troop(region.0).deployed.insert(region.1, Stage::Running);
            let (span, gang) = (view.span(region), view.gang(region.0));
            let slots: Vec<_> = contacts.by_ref().take(view.width(region)).collect();
            let (number, first) = (self.draw_number(), span.unwrap_or(0));
            let locations = slots.iter().map(|contact| contact.location(0)).collect();
            let deployment = Arc::new(Deployment { number, first, slots: locations });
            for (&id, vertex) in gang.vertices.iter().zip(view.members(region.0)) {
                let mut edges = view.layout.edges_into(id).iter().chain(view.layout.edges_from(id));
                let is_piped = edges.any(|&edge| view.layout.plan.edge(edge).pipelined);
                let restorer = restorers.entry(id).or_insert_with(|| view.stream?.restorer(id, cx));
                for (task, contact) in vertex.tasks_in(span).zip(slots.iter().cloned()) {
                    self.slots.entry((region.0, task)).or_insert((contact.worker, 0)).1 += 1;
                    let deployment = is_piped.then(|| deployment.clone());
                    let restore = restorer.as_ref().map(|restorer| restorer(task));
                    let placement = Box::new(Placement { contact, deployment, restore });
                    cx.tell_task(id, task, TaskEvent::Place(placement));
                }
            }
        }
        // A grant can cross a recall.
        contacts.for_each(|it| cx.tell_scheduler(SchedulerEvent::Release(cx.job, it.worker)));
    }

    fn vacate(&mut self, task: TaskId, cx: &mut Context) {
        let slot = (cx.layout.gangs.index_of(task.vertex), task.index);
        let Some((worker, attempts)) = self.slots.get_mut(&slot) else { return };
        *attempts -= 1;
        if *attempts == 0 {
            cx.tell_scheduler(SchedulerEvent::Release(cx.job, *worker));
            self.slots.remove(&slot);
        }
    }

    fn draw_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }
}
