//! A compiled component, checked against the contract and ready to instantiate.

use crate::compile::bad_plugin;
use crate::instance::{Instance, export};
use crate::log::clip;
use crate::pool::{Pool, Pooling};
use crate::state::{Context, State};
use crate::wire::Offer;
use heddle_proto::plan::GuestLimits;
use heddle_proto::{BlobHash, Failure};
use std::sync::Arc;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};
use wasmtime::component::{Component, InstancePre, Linker};

const PACKAGE: &str = "heddle:plugin/";
const VERSION: &str = "1.0.0";
const OFFERS: usize = 10_000;
/// They stay in memory for as long as the plugin does.
const OFFER_BYTES: u64 = 4 << 20;
const DESCRIBE_TIMEOUT_MS: u64 = 30_000;

#[derive(Clone)]
pub struct Plugin {
    pub(crate) hash: BlobHash,
    pre: InstancePre<State>,
    pooling: Arc<Pooling>,
    offers: Arc<OnceCell<Vec<Offer>>>,
}

/// The full name of one of the contract's interfaces.
pub(crate) fn interface(name: &str) -> String {
    format!("{PACKAGE}{name}@{VERSION}")
}

impl Plugin {
    pub(crate) fn link(
        linker: &Linker<State>,
        pool: &Arc<Pool>,
        component: &Component,
        hash: BlobHash,
    ) -> Result<Self, Failure> {
        let shape = component.component_type();
        let catalog = format!("{PACKAGE}catalog@");
        let built_for = shape.exports(linker.engine()).find_map(|(name, _)| {
            name.strip_prefix(&catalog).map(|version| clip(version).to_owned())
        });
        let Some(built_for) = built_for else {
            return Err(bad_plugin("it is a component, but not a Heddle plugin")
                .fix(format!("build it with the SDK, or export `{}`", interface("catalog"))));
        };
        let rebuild = "build it with the SDK of this version of Heddle";
        if built_for.split('.').next() != VERSION.split('.').next() {
            return Err(bad_plugin(format!(
                "it was built for version {built_for} of the plugin interface, \
                 and this Heddle has version {VERSION}"
            ))
            .fix(rebuild));
        }
        crate::contract::check_imports(component)?;
        let linked = linker.instantiate_pre(component);
        let pooling = Pooling::new(pool.clone());
        linked.map(|pre| Self { hash, pre, pooling, offers: Arc::default() }).map_err(|error| {
            let cause = format!("{error:#}");
            bad_plugin(format!(
                "it needs something that version {VERSION} of the plugin interface lacks \
                 (it was built for {built_for}): {}",
                clip(&cause)
            ))
            .fix(rebuild)
        })
    }

    /// What to make an instance from, and the place in the pool that it is to hold.
    pub(crate) fn pre(&self) -> (&InstancePre<State>, Option<OwnedSemaphorePermit>) {
        let pooled = self.pooling.take_place(self.pre.component());
        pooled.map_or((&self.pre, None), |(pre, place)| (pre, Some(place)))
    }

    /// Of the processor with this name. If the guest must be asked, it has the limits of `context`.
    pub async fn traits(&self, processor: &str, context: &Context) -> Result<&[String], Failure> {
        let offers = self.offers.get_or_try_init(|| self.describe(context)).await?;
        let named =
            offers.iter().find(|offer| offer.kind == "processor" && offer.name == processor);
        Ok(named.map_or(&[], |offer| &offer.traits))
    }

    pub(crate) async fn describe(&self, of: &Context) -> Result<Vec<Offer>, Failure> {
        let call_timeout_ms = of.limits.call_timeout_ms.min(DESCRIBE_TIMEOUT_MS);
        let limits = GuestLimits { call_timeout_ms, ..of.limits };
        let mut state =
            State::new(Context { limits, meter: of.meter.clone(), ..Context::default() });
        state.call_bytes = state.call_bytes.min(OFFER_BYTES);
        let describe = export("catalog", "describe");
        let offers: Vec<Offer> = Instance::new(self, state).await?.call(describe, ()).await?;
        if offers.len() > OFFERS {
            return Err(crate::limits::failure("it lists more than 10,000 offers"));
        }
        crate::contract::check_exports(self.pre.component(), &offers)?;
        Ok(offers)
    }
}
