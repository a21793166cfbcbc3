//! When a certificate of the gRPC port expires. `doctor` and the metrics both report it.

pub struct Expiry {
    /// The certificate is called `serving` or `ca`.
    pub certificate: &'static str,
    pub time: jiff::Timestamp,
}
