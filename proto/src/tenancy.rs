//! Tenants: who they are, what they may reach, and how much they may use.

mod grants;
mod network;
mod quotas;

pub use grants::{Grants, matches_pattern};
pub use network::{Network, is_public};
pub use quotas::Quotas;

use std::sync::Arc;

pub type TenantName = Arc<str>;
