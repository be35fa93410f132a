//! A token is `ROLE.TENANT.FINGERPRINT.EXPIRY.SEAL`. It stands for the credential that asked for
//! it, so it ends when that is revoked.

use super::Site;
use crate::access::Caller;
use crate::engine::now_ms;
use heddle_net::{Principal, Role};
use heddle_proto::client::Ticket;
use heddle_proto::{Code, Failure};
use std::time::Duration;

pub(crate) fn sign_in(
    site: Option<&Site>,
    caller: &Caller,
    valid_ms: u64,
) -> Result<Ticket, Failure> {
    let site = site.ok_or_else(|| {
        Failure::new(Code::WRONG_STATE, "this AM serves no web UI")
            .fix("start it with `--http 7780`")
            .fatal()
    })?;
    if Duration::from_millis(valid_ms) > Ticket::LONGEST {
        let fix = "give `--valid-for` at most 366d";
        return Err(Failure::new(Code::LIMIT, "a token cannot last that long").fix(fix).fatal());
    }
    let Principal { role, tenant, fingerprint } = &*caller.principal;
    let (tenant, expires_at_ms) = (tenant.as_deref().unwrap_or_default(), now_ms() + valid_ms);
    let claims = format!("{}.{tenant}.{fingerprint}.{expires_at_ms}", role.name());
    let token = format!("{claims}.{}", site.identity.seal(claims.as_bytes()));
    Ok(Ticket { url: site.url.clone(), token, expires_at_ms })
}

/// Gives whom it stands for, and when it expires.
pub(super) fn open(site: &Site, token: &str) -> Result<(Principal, u64), &'static str> {
    let parse = || {
        let (claims, seal) = token.rsplit_once('.')?;
        (blake3::Hash::from_hex(seal).ok()? == site.identity.seal(claims.as_bytes()))
            .then_some(())?;
        let [role, tenant, fingerprint, expiry] = Vec::from_iter(claims.split('.'))[..] else {
            return None;
        };
        let role = Role::ALL.into_iter().find(|known| known.name() == role)?;
        let tenant = (!tenant.is_empty()).then(|| tenant.into());
        Some((Principal { role, tenant, fingerprint: fingerprint.into() }, expiry.parse().ok()?))
    };
    match parse() {
        None => Err("the token is not one of this cluster's"),
        Some((_, expires_at_ms)) if expires_at_ms <= now_ms() => Err("the token has expired"),
        Some(opened) => Ok(opened),
    }
}
