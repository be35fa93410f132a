//! `heddle check`.

use crate::args::{CheckArgs, CommitArgs};
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::{sandbox, show, terminal};

pub(crate) async fn check(args: CheckArgs) -> Result {
    let file = job::read_file(args.job, CommitArgs::default(), None)?;
    let sandbox = sandbox::open()?;
    let mut job = Interrupt::listen()?.unless_requested(Job::gather(file, &sandbox)).await?;
    let plan = job.plan(Some("/dev/stdout"))?;
    if args.format.json {
        terminal::json(&show::plan::as_json(&plan))
    } else if args.dot {
        terminal::result(&show::dot(&plan))
    } else {
        terminal::result(&show::plan::as_text(&plan))
    }
}
