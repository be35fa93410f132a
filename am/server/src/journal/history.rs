//! The transitions, attempts and profiles of ended jobs. Each job's have a file of their own, which keeps
//! them out of memory and out of snapshots.

use crate::sealed::{self, Magic};
use crate::store::Store;
use futures::{StreamExt, TryStreamExt};
use heddle_am_core::Fact;
use heddle_proto::status::{AttemptStatus, JobProfile, Transition};
use heddle_proto::{Failure, JobId};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use std::mem::take;

pub(crate) const FOLDER: &str = "history";
const MAGIC: Magic = *b"HEDLHIST";
const WRITES_AT_ONCE: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) transitions: Vec<Transition>,
    pub(crate) attempts: Vec<AttemptStatus>,
    pub(crate) profile: Option<Box<JobProfile>>,
}

impl History {
    pub(super) fn take(fact: &mut Fact) -> Option<(JobId, Self)> {
        let Fact::Ended { status, transitions, attempts, profile, .. } = fact else { return None };
        Some((
            status.id,
            Self {
                transitions: take(transitions),
                attempts: take(attempts),
                profile: profile.take(),
            },
        ))
    }

    pub(crate) async fn read(store: &Store, job: JobId) -> Result<Self, Failure> {
        let path = path(job);
        let Some(file) = store.persist(|| store.read(&path)).await? else {
            return Err(store.cannot("read", &path, "it is missing").fatal());
        };
        sealed::decode(MAGIC, &file).map_err(|problem| problem.explain(store, &path))
    }
}

pub(super) async fn write_all(store: &Store, all: Vec<(JobId, History)>) -> Result<(), Failure> {
    let writes = futures::stream::iter(all).map(|(job, history)| async move {
        let (path, file) = (path(job), sealed::encode(MAGIC, &history));
        store.persist(|| store.write(&path, file.clone())).await
    });
    writes.buffer_unordered(WRITES_AT_ONCE).try_collect().await
}

pub(super) async fn list(store: &Store) -> Result<Vec<JobId>, Failure> {
    let listing = store.list(FOLDER).await?.into_iter();
    Ok(listing.filter_map(|object| object.location.filename()?.parse().ok()).collect())
}

pub(super) fn path(job: JobId) -> Path {
    format!("{FOLDER}/{job}").into()
}
