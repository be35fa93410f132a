//! QUIC, identities and framing.
