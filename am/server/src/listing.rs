//! Keeps a list of jobs within one message, so that no tenant's jobs take `heddle jobs` from the admin.

use heddle_proto::limits::FRAME_BYTES;
use heddle_proto::status::JobStatus;
use std::cmp::Reverse;

const LIST_BYTES: usize = FRAME_BYTES / 2;

/// The largest lose their details first, until the list fits.
pub(crate) fn fitted(mut jobs: Vec<JobStatus>) -> Vec<JobStatus> {
    let size = |job: &JobStatus| postcard::experimental::serialized_size(job).unwrap_or(0);
    let mut sized = Vec::from_iter(jobs.iter_mut().map(|job| (size(job), job)));
    let mut total: usize = sized.iter().map(|(bytes, _)| bytes).sum();
    sized.sort_by_key(|&(bytes, _)| Reverse(bytes));
    for (before, job) in sized {
        if total <= LIST_BYTES {
            break;
        }
        (job.vertices, job.outputs, job.causes, job.failure, job.stream) = Default::default();
        total = total - before + size(job);
    }
    jobs
}
