//! `heddle inspect`.

use crate::args::InspectArgs;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::show::component::Inspection;
use crate::{plugin, sandbox, terminal};
use heddle_jobfile::PluginSource;
use heddle_proto::{Code, Failure};
use heddle_toolchain::Outline;

pub(crate) async fn inspect(InspectArgs { path, format }: InspectArgs) -> Result {
    let (name, sandbox) = (plugin::name_at(&path), sandbox::open()?);
    let source =
        if path.is_dir() { PluginSource::Folder(path) } else { PluginSource::Component(path) };
    let loading = async {
        let component = plugin::component(&name, &source).await.map_err(Error::usage)?;
        Ok((sandbox.describe(&component).await.map(|(_, offers)| offers), component))
    };
    let (offers, component) = Interrupt::listen()?.unless_requested(loading).await?;
    let refusal = offers.as_ref().err().map(|failure| plugin::unusable(&name, failure.clone()));
    // A component that is refused is still shown, since that may tell why.
    let outline = Outline::of(&component).map_err(|cause| {
        Error::usage(refusal.clone().unwrap_or_else(|| Failure::new(Code::BAD_PLUGIN, cause)))
    })?;
    let inspection = Inspection::new(&component, outline, offers);
    if format.json {
        terminal::json(&inspection)?;
    } else {
        terminal::result(&inspection.as_text(&name))?;
    }
    refusal.map_or(Ok(()), |refusal| Err(Error::usage(refusal)))
}
