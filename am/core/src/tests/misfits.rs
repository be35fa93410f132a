//! Journals whose checksums are good, and whose facts are not.

use super::cluster::*;
use std::sync::Arc;

fn step(vertex: u32, step: Step) -> Fact {
    Fact::Vertex { job: JOB, vertex, step }
}

#[test]
fn a_fact_that_does_not_fit_ends_its_job_and_no_other() {
    let mut before = Cluster::running(&[1], Plan::shuffle(1, 1));
    before.succeed_vertex(0);
    let other = before.submit(Plan::new().vertex(1)).unwrap();
    let won = |change: fn(&mut Winner)| {
        let found = before.journal.iter().find_map(|fact| match fact {
            Fact::Vertex { step: Step::Won(winner), .. } => Some(Winner::clone(winner)),
            _ => None,
        });
        let mut winner = found.unwrap();
        change(&mut winner);
        step(0, Step::Won(Arc::new(winner)))
    };
    let bounds = Bounds { keys: Vec::new(), starts: vec![0] };
    for misfit in [
        won(|winner| winner.task = 7),
        won(|winner| winner.attempt = u32::MAX),
        won(|winner| winner.produced.edges.clear()),
        won(|winner| winner.produced.staged = vec![(9, staged_by(attempt(0, 0, 0)))]),
        step(0, Step::Settled { tasks: u32::MAX }),
        step(1, Step::Sized { partitions: 0, inputs: Arc::default() }),
        step(0, Step::Released(9)),
        step(1, Step::Bounded(bounds.into())),
        Fact::Restarted { job: JOB, version: u32::MAX },
        Fact::Resumed {
            job: JOB,
            plan: Some(Plan::new().vertex(1).reads(5, Route::Hash).0.into()),
        },
    ] {
        let journal = [&before.journal[..], std::slice::from_ref(&misfit)].concat();
        let mut cluster = Cluster::start(Config { epoch: 2, ..Config::default() }, journal, &[1]);
        cluster.finish();
        let states = [JOB, other].map(|job| cluster.core.status(job).unwrap().state);
        assert_eq!(states, [State::Error, State::Succeeded], "{misfit:?}");
        assert!(cluster.failure().message.contains("journal"), "{misfit:?}");
    }
}
