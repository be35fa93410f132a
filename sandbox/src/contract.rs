//! Refuses a component that imports what the host lacks, or lacks an export that its offers need.

use crate::compile::bad_plugin;
use crate::log::clip;
use crate::plugin::interface;
use crate::wire::{LentBatch, LentGroups, Offer, Reading, StagedFile};
use heddle_proto::Failure;
use std::collections::BTreeSet;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentNamedList, Lift, Lower};

const WASI_PACKAGES: [&str; 6] = ["cli", "clocks", "filesystem", "io", "random", "sockets"];

type Bytes<'a> = &'a [u8];
type Times<'a> = &'a [i64];
type Tries<'a> = &'a [u64];
type Files<'a> = &'a [StagedFile];

/// The linker sees to the functions and types within an interface.
pub(crate) fn check_imports(component: &Component) -> Result<(), Failure> {
    let is_known = |name: &str| {
        let wasi = name.strip_prefix("wasi:").and_then(|rest| rest.split_once('/'));
        name.starts_with("heddle:plugin/")
            || wasi.is_some_and(|(package, rest)| {
                WASI_PACKAGES.contains(&package) && rest.contains("@0.2.")
            })
    };
    let shape = component.component_type();
    let Some((name, _)) = shape.imports(component.engine()).find(|(name, _)| !is_known(name))
    else {
        return Ok(());
    };
    let fix = if name.starts_with("wasi:http/") {
        "send requests with `heddle:plugin/http`, which is `heddle::http` in Rust"
    } else if name.starts_with("wasi:") && !name.contains("@0.2.") {
        "build it for WASI 0.2, as the target `wasm32-wasip2` does"
    } else {
        "remove the code or library that needs it, or compose the plugin with a component that \
         exports it"
    };
    Err(bad_plugin(format!("it imports `{}`, which Heddle does not provide", clip(name))).fix(fix))
}

pub(crate) fn check_exports(component: &Component, offers: &[Offer]) -> Result<(), Failure> {
    let mut checked = BTreeSet::new();
    for offer in offers {
        let traits = offer.traits.iter().filter(|_| offer.kind == "processor");
        let by_traits = traits.filter_map(|name| match name.as_str() {
            "async" => Some("concurrent"),
            name @ ("streaming" | "source") => Some(name),
            _ => None,
        });
        for name in by_traits.chain([offer.kind.as_str()]).filter(|name| checked.insert(*name)) {
            Interface { component, name }.check().map_err(|fault| {
                let (kind, offer) = (clip(&offer.kind), clip(&offer.name));
                bad_plugin(format!("it offers the {kind} `{offer}`, but {fault}")).fix(format!(
                    "export `{}` as the contract defines it; the SDKs do so themselves",
                    interface(name)
                ))
            })?;
        }
    }
    Ok(())
}

struct Interface<'a> {
    component: &'a Component,
    name: &'a str,
}

impl Interface<'_> {
    fn check(&self) -> Result<(), String> {
        match self.name {
            "processor" => {
                self.has::<(&str,), ()>("open")?;
                self.has::<(u32, LentBatch), ()>("process")?;
                self.has::<(LentGroups,), ()>("process-groups")?;
                self.has::<(u32,), ()>("end-input")?;
                self.has::<(), ()>("close")
            }
            "streaming" => {
                self.has::<(u32, LentBatch, Times), ()>("process-at")?;
                self.has::<(u8, i64), bool>("advance")?;
                self.has::<(bool,), ()>("flush")?;
                self.has::<(), Vec<u8>>("snapshot")
            }
            "source" => self.has::<(&str, Bytes, Option<Bytes>), Reading>("read-split"),
            "concurrent" => {
                self.has::<(u32, Tries, LentBatch, Times), ()>("start")?;
                self.has::<(Tries,), ()>("resume")?;
                self.has::<(Tries,), ()>("abandon")?;
                self.has::<(), ()>("window")
            }
            "initializer" => self.has::<(&str,), ()>("initialize"),
            "manager" => self.has::<(&str, Bytes), Vec<u8>>("manage"),
            "committer" => {
                self.has::<(&str,), ()>("setup")?;
                self.has::<(&str, Files), Vec<u8>>("prepare")?;
                self.has::<(&str, Files, Bytes), ()>("commit")?;
                self.has::<(&str,), ()>("abort")
            }
            // A kind of a later version, which no job can name here.
            _ => Ok(()),
        }
    }

    fn has<Params, Success>(&self, function: &str) -> Result<(), String>
    where
        Params: ComponentNamedList + Lower,
        Result<Success, String>: Lift,
    {
        let Self { component, name } = *self;
        let exports = (component.get_export_index(None, &*interface(name)))
            .ok_or_else(|| format!("does not export the interface `{name}`"))?;
        let Some((ComponentItem::ComponentFunc(found), _)) =
            component.get_export(Some(&exports), function)
        else {
            return Err(format!("does not export the function `{name}.{function}`"));
        };
        let types = component.component_type();
        found.typecheck::<Params, (Result<Success, String>,)>(&types.instance_type()).map_err(
            |error| {
                format!(
                    "its `{name}.{function}` has the wrong type: {}",
                    clip(&format!("{error:#}"))
                )
            },
        )
    }
}
