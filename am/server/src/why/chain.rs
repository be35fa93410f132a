//! Traces a transition back through its causes.

use heddle_proto::status::Transition;
use heddle_proto::{Code, Failure};

/// From the root to the transition `id`, or else to the one that began to stop the job, or its latest.
pub(crate) fn chain(events: &[Transition], id: Option<u64>) -> Result<Vec<Transition>, Failure> {
    let find = |id: u64| events.iter().rposition(|event| event.id == id);
    let mut at = match id {
        None => {
            let own = |event: &Transition| event.entity == "job";
            let stop = events.iter().rposition(|event| own(event) && event.to == "stopping");
            stop.or_else(|| events.iter().rposition(own))
        }
        Some(id) => Some(find(id).ok_or_else(|| {
            let problem = format!("the job keeps no transition #{id}");
            Failure::new(Code::WRONG_STATE, problem).fix("`heddle events` lists those that it does")
        })?),
    };
    let mut chain = Vec::new();
    while let Some(event) = at.map(|at| &events[at]) {
        chain.push(event.clone());
        at = event
            .cause
            .and_then(|cause| events[..at.unwrap_or(0)].iter().rposition(|it| it.id == cause));
    }
    chain.reverse();
    Ok(chain)
}
