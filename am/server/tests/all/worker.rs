//! A worker that runs nothing, and says that everything went well.

use crate::cluster::{Client, Cluster, next};
use heddle_net::{Receiver, Role, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{
    Call, CallOutput, CommitAnswer, EdgeSummary, FromWorker, Outcome, Produced, Report, ToWorker,
    WorkerInfo,
};
use heddle_proto::status::{Level, LogLine};
use heddle_proto::{AttemptId, JobId};

pub(crate) struct Worker {
    pub(crate) sender: Sender,
    receiver: Receiver,
}

pub(crate) fn info() -> WorkerInfo {
    let (instance, jobs) = (getrandom::u64().unwrap(), Vec::new());
    WorkerInfo {
        host: "host".into(),
        address: "0.0.0.0:9".into(),
        slots: 4,
        instance,
        jobs,
        ..WorkerInfo::default()
    }
}

impl Worker {
    pub(crate) async fn join(cluster: &Cluster) -> Self {
        Self::join_as(cluster, info()).await
    }

    pub(crate) async fn join_as(cluster: &Cluster, info: WorkerInfo) -> Self {
        Self::join_through(&cluster.connect(Role::Worker).await, info).await
    }

    pub(crate) async fn join_through(client: &Client, info: WorkerInfo) -> Self {
        let (sender, mut receiver) = client.open(Request::Join(info)).await;
        assert!(matches!(next(&mut receiver).await, Response::Joined { .. }));
        Self { sender, receiver }
    }

    /// Obeys until the AM goes away.
    pub(crate) fn spawn(mut self) {
        tokio::spawn(async move { self.obey_until(|_| false).await });
    }

    /// Returns the first message that `wanted` picks, unanswered.
    pub(crate) async fn obey_until(&mut self, wanted: fn(&ToWorker) -> bool) -> Option<ToWorker> {
        loop {
            let message = self.receiver.recv().await.ok()??;
            if wanted(&message) {
                return Some(message);
            }
            self.obey(message).await?;
        }
    }

    pub(crate) async fn obey(&mut self, message: ToWorker) -> Option<()> {
        let answer = match message {
            ToWorker::Launch(launch) if launch.attempt.task.vertex == 0 => {
                succeeded(launch.attempt, vec![EdgeSummary::default()])
            }
            ToWorker::Launch(launch) => FromWorker::MayCommit(launch.attempt),
            ToWorker::CommitAnswer { attempt, answer: CommitAnswer::Yes } => {
                succeeded(attempt, vec![])
            }
            ToWorker::CommitAnswer { attempt, .. } => FromWorker::MayCommit(attempt),
            ToWorker::Kill(attempt) => ended(attempt, Outcome::Killed),
            ToWorker::Call { id, call } => {
                let output = match *call {
                    Call::Prepare { .. } => CallOutput::Prepared(b"prepared".into()),
                    Call::Recover { .. } => CallOutput::Missing(Vec::new()),
                    _ => CallOutput::Done,
                };
                FromWorker::CallEnded { id, result: Ok(output) }
            }
            _ => return Some(()),
        };
        self.sender.send(&answer).await.ok()
    }

    pub(crate) async fn log(&mut self, job: JobId, message: &str) {
        let source = "map/0.0".into();
        let line = LogLine { at_ms: 1, level: Level::Info, source, message: message.into() };
        self.sender.send(&FromWorker::Logs { job, lines: vec![line] }).await.unwrap();
    }
}

pub(crate) fn is_launch(message: &ToWorker) -> bool {
    matches!(message, ToWorker::Launch(_))
}

pub(crate) fn is_commit(message: &ToWorker) -> bool {
    matches!(message, ToWorker::Call { call, .. } if matches!(**call, Call::Commit { .. }))
}

fn succeeded(attempt: AttemptId, edges: Vec<EdgeSummary>) -> FromWorker {
    ended(attempt, Outcome::Succeeded(Produced { edges, ..Produced::default() }.into()))
}

fn ended(attempt: AttemptId, outcome: Outcome) -> FromWorker {
    FromWorker::Report(Report { progress: vec![], ended: vec![(attempt, outcome)] })
}
