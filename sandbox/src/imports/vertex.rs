//! The `vertex` interface.

use super::invalid;
use crate::limits::passed;
use crate::state::State;
use crate::wire::{Source, TaskCounts};
use heddle_proto::control::ManagerOrders;
use heddle_proto::limits;
use wasmtime::StoreContextMut;
use wasmtime::component::LinkerInstance;

/// What a manager is told, and what it has ordered so far.
pub(crate) struct Managed {
    pub sources: Vec<Source>,
    pub tasks: TaskCounts,
    pub orders: ManagerOrders,
}

pub(super) fn define(mut vertex: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    vertex.func_wrap("sources", |mut store, ()| Ok((managed(&mut store)?.sources.clone(),)))?;
    vertex.func_wrap("tasks", |mut store, ()| Ok((managed(&mut store)?.tasks,)))?;
    vertex
        .func_wrap("set-parallelism", |mut store, (tasks,)| managed(&mut store)?.resize(tasks))?;
    vertex.func_wrap("release", |mut store, (start, end)| managed(&mut store)?.release(start, end))
}

fn managed<'a>(store: &'a mut StoreContextMut<'_, State>) -> wasmtime::Result<&'a mut Managed> {
    let managed = store.data_mut().managed.as_mut();
    managed.ok_or_else(|| invalid("only a manager can call the `vertex` interface"))
}

impl Managed {
    fn parallelism(&self) -> u32 {
        self.orders.parallelism.unwrap_or(self.tasks.parallelism)
    }

    fn resize(&mut self, tasks: u32) -> wasmtime::Result<()> {
        let now = self.parallelism();
        if tasks == now {
            return Ok(());
        }
        if !self.tasks.resizable || !self.orders.release.is_empty() {
            return Err(invalid(
                "the manager changed a parallelism that is fixed, \
                 by an input, a forward edge or a task already released",
            ));
        }
        if !(1..now).contains(&tasks) {
            return Err(invalid(format!("the manager asked for {tasks} tasks, not 1 to {now}")));
        }
        self.orders.parallelism = Some(tasks);
        Ok(())
    }

    fn release(&mut self, start: u32, end: u32) -> wasmtime::Result<()> {
        let tasks = self.parallelism();
        if start > end || end > tasks {
            return Err(invalid(format!("the manager released tasks {start}..{end} of {tasks}")));
        }
        if self.orders.release.len() == limits::TASKS_PER_VERTEX as usize {
            return Err(passed("the manager called `release` more than 1,000,000 times"));
        }
        if start < end {
            self.orders.release.push(start..end);
        }
        Ok(())
    }
}
