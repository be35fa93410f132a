//! How many tasks a vertex has, and what each is to read.
//!
//! That is decided in two steps. First come the partitions, which producers need before they can
//! run. The parallelism may wait for what they write, and is never more.

use super::bounds::Sketch;
use super::{CallEvent, Context, Results, Sources, State, Vertex, VertexEvent};
use crate::ledger::VertexPast;
use crate::machine::{StreamEvent, dealing};
use crate::{Step, limits};
use heddle_proto::control::{Call, InputEvent, TaskInput};
use heddle_proto::limits::{EVENT_OVERHEAD_BYTES, INPUT_EVENT_BYTES};
use heddle_proto::plan::{InputPlan, Route};
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use std::ops::Range;
use std::sync::Arc;

/// The adjacent items, of `total`, that go to one of `parts`. Where the count allows it, all get
/// the same number and the last takes what remains.
pub(super) fn share(total: u32, parts: u32, index: u32) -> Range<u32> {
    let each = total.div_ceil(parts);
    let start = |index: u32| match total.div_ceil(each) == parts {
        true => total.min(index * each),
        false => (u64::from(index) * u64::from(total) / u64::from(parts)) as u32,
    };
    start(index)..start(index + 1)
}

impl Vertex {
    pub(super) fn find_size(&mut self, sources: Sources, cx: &mut Context) -> Result<(), Failure> {
        let plan = cx.layout.plan.vertex(self.id);
        if self.parallelism.is_some() {
            return Ok(());
        }
        if self.leaders(sources).next().is_some() {
            return self.follow_forward_edges(sources, cx);
        }
        let Some(slots) = self.slots else { return Ok(()) };
        if self.partitions.is_none() && (plan.input.is_none() || self.is_sized_before_listing(cx)) {
            let default = || cx.layout.default_tasks(self.id, slots);
            self.divide(plan.parallelism.or(self.restored).unwrap_or_else(default), cx)?;
        }
        match (&plan.input, self.partitions) {
            (Some(_), Some(tasks)) if self.listing.is_some() => self.settle(tasks, cx),
            (Some(_), Some(tasks)) if !self.is_sized_before_listing(cx) => self.settle(tasks, cx),
            (Some(input), _) => self.list_input(input, slots, sources, cx)?,
            (None, Some(partitions)) if self.manager.is_none() => {
                if let Some(tasks) = self.fit_to_input(partitions, sources, cx) {
                    self.settle(tasks, cx);
                }
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// A region's size is fixed. Or the listing waits for other vertices, which may in turn need
    /// this one's partitions.
    fn is_sized_before_listing(&self, cx: &Context) -> bool {
        let input = cx.layout.plan.vertex(self.id).input.as_ref();
        let waits = input.is_some_and(|input| !input.after.is_empty());
        cx.layout.is_ganged(self.id) || (waits && cx.layout.needs_a_task(self.id))
    }

    /// The producers that it must have as many tasks as.
    fn leaders<'a>(&self, sources: Sources<'a>) -> impl Iterator<Item = &'a Self> + use<'a> {
        let reads_all = self.restored.is_none();
        sources.by(Route::Forward).filter(move |it| it.is_mate || reads_all).map(|it| it.producer)
    }

    fn follow_forward_edges(&mut self, sources: Sources, cx: &mut Context) -> Result<(), Failure> {
        let mut producers = self.leaders(sources);
        let Some(first) = producers.next() else { return Ok(()) };
        if let (None, Some(partitions)) = (self.partitions, first.partitions) {
            self.divide(partitions, cx)?;
        }
        let Some(tasks) = first.parallelism else { return Ok(()) };
        match producers.find(|other| other.parallelism != Some(tasks)) {
            None => {
                self.check_for_region(tasks, sources, cx)?;
                self.settle(tasks, cx);
            }
            Some(Self { parallelism: None, .. }) => {}
            Some(other) => {
                let name = |vertex: &Self| &cx.layout.plan.vertex(vertex.id).name;
                let message = format!(
                    "the forward edges into vertex `{}` disagree: `{}` has {tasks} tasks and `{}` \
                     has {}",
                    name(self),
                    name(first),
                    name(other),
                    other.tasks()
                );
                let fix = "give the producers the same parallelism, or use another route";
                return Err(Failure::new(Code::BAD_JOB, message).fix(fix).fatal());
            }
        }
        Ok(())
    }

    fn check_for_region(&self, tasks: u32, sources: Sources, cx: &Context) -> Result<(), Failure> {
        if !cx.layout.is_ganged(self.id) {
            return Ok(());
        }
        let (name, most) = (&cx.layout.plan.vertex(self.id).name, cx.layout.most_tasks(self.id));
        let mut edges = sources.all().filter(|source| source.route != Route::Forward);
        let problem = if tasks > most {
            format!("{tasks} tasks, and it may have {most}")
        } else if self.partitions != Some(tasks) && edges.next().is_some() {
            "a number of tasks that was not known in advance".to_owned()
        } else {
            return Ok(());
        };
        let message = format!(
            "vertex `{name}` is pipelined or checkpointed, and a forward edge gives it {problem}"
        );
        Err(Failure::new(Code::BAD_JOB, message).fix("use another route for that edge").fatal())
    }

    pub(super) fn list_input(
        &mut self,
        input: &InputPlan,
        slots: u32,
        sources: Sources,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let senders = input.after.iter().map(|&sender| &sources.vertices[sender as usize]);
        if self.calling || !senders.clone().all(Self::has_all_winners) {
            return Ok(());
        }
        let inputs = cx.layout.plan.vertices.iter().filter_map(|vertex| vertex.input.as_ref());
        let receivers = inputs.filter(|input| !input.after.is_empty()).count();
        let most = cx.layout.share_of(INPUT_EVENT_BYTES, receivers);
        let (mut events, mut bytes) = (Vec::new(), 0);
        for sender in senders {
            for winner in sender.results.winners() {
                for payload in winner.produced.events.iter().cloned() {
                    bytes += payload.len() + EVENT_OVERHEAD_BYTES;
                    if bytes > most {
                        return Err(too_many_events(&cx.layout.plan.vertex(self.id).name, most));
                    }
                    events.push(InputEvent { vertex: sender.id, task: winner.task, payload });
                }
            }
        }
        self.calling = true;
        let again = self.listing.as_ref().is_some_and(|listing| listing.known);
        let call = Call::Initialize { vertex: self.id, slots, events, again };
        cx.tell_calls(CallEvent::Start(Arc::new(call)));
        Ok(())
    }

    pub(super) fn take_splits(
        &mut self,
        inputs: Vec<TaskInput>,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        if let Some(tasks) = self.partitions.filter(|_| cx.layout.is_ganged(self.id)) {
            self.inputs = deal(&inputs, tasks);
            self.divide(tasks, cx)?;
            self.settle(tasks, cx);
            return Ok(());
        }
        let listed = inputs.len() as u32;
        let wanted = listed.max(cx.layout.needs_a_task(self.id).into());
        let partitions = self.partitions.unwrap_or(wanted);
        let merged = |task| {
            let Range { start, end } = share(listed, partitions, task);
            let parts = &inputs[start as usize..end as usize];
            let splits = parts.iter().flat_map(|part| part.splits.iter().cloned()).collect();
            TaskInput { splits, hosts: parts[0].hosts.clone() }
        };
        self.inputs =
            if listed > partitions { (0..partitions).map(merged).collect() } else { inputs.into() };
        self.divide(partitions, cx)?;
        self.settle(wanted.min(partitions), cx);
        Ok(())
    }

    /// Absent while too little has been written to judge by.
    fn fit_to_input(&self, partitions: u32, sources: Sources, cx: &Context) -> Option<u32> {
        let policy = cx.layout.plan.vertex(self.id).policy;
        let least_share = sources.least_share(|producer| producer.results.won());
        let Some((target, done)) = policy.task_bytes.zip(least_share) else {
            return Some(partitions);
        };
        // No task can start before its range bounds, so waiting for the true size costs nothing.
        let ranged = sources.by(Route::Range).all(|source| source.producer.has_all_winners());
        if !sources.are_settled() || !ranged || done == 0.0 || done < policy.slow_start.min {
            return None;
        }
        let (mut seen, mut expected) = (0, 0);
        for source in sources.shuffles().map(|source| source.progress()) {
            let bytes = u128::from(source.bytes);
            seen += bytes;
            expected += bytes * u128::from(source.tasks) / u128::from(source.succeeded.max(1));
        }
        if seen < target.into() && done < policy.slow_start.max {
            return None;
        }
        let wanted = expected.div_ceil(target.into()).clamp(1, partitions.into()) as u32;
        Some(partitions.div_ceil(partitions / wanted))
    }

    fn divide(&mut self, partitions: u32, cx: &mut Context) -> Result<(), Failure> {
        if self.partitions.is_none() {
            *cx.tasks_left = cx.tasks_left.checked_sub(partitions).ok_or_else(|| {
                let (name, most) =
                    (&cx.layout.plan.vertex(self.id).name, cx.layout.most_tasks_in_all());
                let message =
                    format!("vertex `{name}` would bring the job to more than {most} tasks");
                let refusal = match cx.layout.plan.tenant() {
                    Some(tenant) if most < limits::TASKS_PER_JOB => {
                        Failure::over_quota(tenant, "tasks", most, message)
                    }
                    _ => Failure::new(Code::LIMIT, message),
                };
                refusal.fix("lower `parallelism`, or divide the input into larger splits").fatal()
            })?;
        }
        (self.partitions, self.has_news) = (Some(partitions), true);
        cx.journal_step(self.id, Step::Sized { partitions, inputs: self.inputs.clone() });
        self.tell_sources(|| VertexEvent::Review, cx);
        Ok(())
    }

    pub(super) fn settle(&mut self, tasks: u32, cx: &mut Context) {
        cx.journal_step(self.id, Step::Settled { tasks });
        self.make_tasks(tasks, cx);
    }

    pub(super) fn recover_size(&mut self, past: &VertexPast, cx: &mut Context) {
        if let Some((partitions, inputs)) = &past.sized {
            *cx.tasks_left = cx.tasks_left.saturating_sub(*partitions);
            (self.partitions, self.inputs) = (Some(*partitions), inputs.clone());
        }
        if let Some(tasks) = past.settled {
            self.make_tasks(tasks, cx);
        }
    }

    pub(super) fn make_tasks(&mut self, tasks: u32, cx: &mut Context) {
        (self.parallelism, self.state, self.has_news) = (Some(tasks), State::Waiting, true);
        self.results = Results::new(tasks, cx.layout.edges_from(self.id).len());
        self.roster.enrol(tasks);
        self.manager.iter_mut().for_each(|manager| manager.hold(tasks));
        if cx.layout.is_checkpointed(self.id) {
            cx.tell_stream(StreamEvent::Sized(self.id, tasks));
        }
        if tasks == 0 {
            self.tell_sources(|| VertexEvent::DemandChanged(None), cx);
        }
        cx.note(format!("parallelism {tasks}"));
    }

    pub(super) fn choose_bounds(&mut self, sources: Sources, cx: &mut Context) {
        let ranges = || sources.by(Route::Range);
        if self.bounds.is_some()
            || self.restored.is_some()
            || self.parallelism.is_none()
            || ranges().next().is_none()
            || !ranges().all(|source| source.producer.has_all_winners())
        {
            return;
        }
        let mut sketch = Sketch::default();
        for source in ranges() {
            for winner in source.producer.results.winners() {
                sketch.add(&winner.produced.edges[source.position].samples);
            }
        }
        let bounds = self.bounds.insert(Arc::new(sketch.divide(self.tasks())));
        cx.journal_step(self.id, Step::Bounded(bounds.clone()));
    }
}

/// Each task gets about as many bytes, in the order of the listing.
fn deal(inputs: &[TaskInput], tasks: u32) -> Arc<[TaskInput]> {
    let splits = inputs.iter().flat_map(|input| input.splits.iter());
    let weights: Vec<_> = splits.clone().map(|split| dealing::weight(split, false)).collect();
    let mut hands = vec![Vec::new(); tasks as usize];
    for (split, task) in splits.zip(dealing::deal(&weights, (0..tasks).map(|task| (task, 0)))) {
        hands[task as usize].push(split.clone());
    }
    hands.into_iter().map(|hand| TaskInput { splits: hand.into(), hosts: Vec::new() }).collect()
}

fn too_many_events(vertex: &str, most: usize) -> Failure {
    let most = format_size(most as u64);
    let message = format!("the input of vertex `{vertex}` was sent over {most} of events");
    Failure::new(Code::LIMIT, message).fix("send a summary, and the data itself over an edge")
}
