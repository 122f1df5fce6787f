//! sqlx trusts this list beside the authorities in `sslrootcert`, and has no option to leave it out.
//! With the list empty, a PostgreSQL server is trusted only through the authorities that
//! `src/store/postgres/address.rs` gives the driver. No other dependency uses it.

pub const TLS_SERVER_ROOTS: &[rustls_pki_types::TrustAnchor<'static>] = &[];
