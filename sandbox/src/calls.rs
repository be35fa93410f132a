//! Drives the `initializer`, `manager` and `committer` interfaces, in a fresh instance for each call.

use crate::imports::splits::Tasks;
use crate::imports::vertex::Managed;
use crate::instance::{Instance, export};
use crate::limits::failure;
use crate::state::{Context, State};
use crate::{Event, Plugin, Source, StagedFile, Storage, TaskCounts};
use heddle_proto::control::{ManagerOrders, Split, TaskInput};
use heddle_proto::{Code, Failure, limits};

#[derive(Clone, Copy)]
pub enum CommitStep<'a> {
    Setup,
    Prepare { files: &'a [StagedFile] },
    Commit { files: &'a [StagedFile], prepared: &'a [u8] },
    Abort,
}

impl Plugin {
    /// The paths in the splits are as the guest gave them, unchecked.
    pub async fn initialize(
        &self,
        offer: &str,
        context: Context,
        storage: Option<Box<dyn Storage>>,
        events: Vec<Event>,
    ) -> Result<Vec<TaskInput>, Failure> {
        let mut state = State::new(context);
        state.storage = storage;
        state.received = events;
        state.tasks = Some(Tasks::default());
        let mut instance = Instance::new(self, state).await?;
        instance.try_call::<_, ()>(export("initializer", "initialize"), (offer,)).await?;
        let State { tasks, context: Context { secrets, .. }, .. } = instance.state();
        let inputs = tasks.take().unwrap_or_default().inputs;
        for split in inputs.iter().flat_map(|input| input.splits.iter()) {
            if let Split::Opaque { label, bytes } = split {
                secrets.check_absent(label.as_bytes(), "a split")?;
                secrets.check_absent(bytes, "a split")?;
            }
        }
        Ok(inputs)
    }

    pub async fn manage(
        &self,
        offer: &str,
        context: Context,
        sources: Vec<Source>,
        tasks: TaskCounts,
        kept: &[u8],
    ) -> Result<ManagerOrders, Failure> {
        let mut state = State::new(context);
        state.managed = Some(Managed { sources, tasks, orders: ManagerOrders::default() });
        let mut instance = Instance::new(self, state).await?;
        let kept: Vec<u8> = instance.try_call(export("manager", "manage"), (offer, kept)).await?;
        if kept.len() > limits::MANAGER_STATE_BYTES {
            return Err(failure("the manager's state is over 1 MiB"));
        }
        instance.state().context.secrets.check_absent(&kept, "its state")?;
        let orders = instance.state().managed.take().map(|managed| managed.orders);
        Ok(ManagerOrders { state: kept, ..orders.unwrap_or_default() })
    }

    /// Returns what `prepare` did, or nothing for the other steps.
    pub async fn commit(
        &self,
        offer: &str,
        context: Context,
        storage: Box<dyn Storage>,
        step: CommitStep<'_>,
    ) -> Result<Vec<u8>, Failure> {
        let export = |name| export("committer", name);
        let mut state = State::new(context);
        state.storage = Some(storage);
        let mut instance = Instance::new(self, state).await?;
        let mut result = Vec::new();
        match step {
            CommitStep::Setup => instance.try_call(export("setup"), (offer,)).await?,
            CommitStep::Prepare { files } => {
                result = instance.try_call(export("prepare"), (offer, files)).await?;
            }
            CommitStep::Commit { files, prepared } => {
                instance.try_call(export("commit"), (offer, files, prepared)).await?
            }
            CommitStep::Abort => instance.try_call(export("abort"), (offer,)).await?,
        }
        if result.len() > limits::PREPARED_BYTES {
            return Err(failure("`prepare` returned more than 16 MiB"));
        }
        instance.state().context.secrets.check_absent(&result, "what `prepare` returns")?;
        if let Some(storage) = &mut instance.state().storage {
            storage.sync().map_err(|message| Failure::new(Code::OUTPUT, message))?;
        }
        Ok(result)
    }
}
