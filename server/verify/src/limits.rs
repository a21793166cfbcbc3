//! Bounds on what a registry can make us read or wait for.

use std::time::Duration;

pub const MANIFEST_BYTES: usize = 4 << 20;
/// The manifest that holds one bundle.
pub const REFERRER_BYTES: usize = 64 << 10;
pub const TOKEN_BYTES: usize = 1 << 20;
/// One signature payload, attestation or bundle. In base64, this is room for a statement of 37 MB.
pub const BLOB_BYTES: usize = 48 << 20;
/// All of them together, for one image in one format.
pub const TOTAL_BLOB_BYTES: usize = 128 << 20;
/// What is larger than this takes turns, so that only so much of it is worked on at once.
pub const SMALL_BYTES: usize = 1 << 20;
pub const BYTES_IN_FLIGHT: usize = BLOB_BYTES;
/// One registry may have [`BYTES_IN_FLIGHT`] of these.
pub const BYTES_IN_DOWNLOAD: usize = 2 * BYTES_IN_FLIGHT;
/// Of one predicate type, for one image in one format. The newest are read.
pub const SIGNATURES: usize = 100;
/// Of all types together.
pub const ATTACHMENTS: usize = 1000;
/// Of log entries, timestamps and intermediate certificates, each, in one signature.
pub const PROOFS: usize = 10;
pub const CONFIG_BYTES: usize = 4 << 20;
/// The platforms of an index have equal shares of it.
pub const TOTAL_CONFIG_BYTES: usize = 16 << 20;
pub const PLATFORMS: usize = 64;
/// These two count what an index lists at any depth, when it is searched for a revoked digest.
pub const INDEX_MEMBERS: usize = 1000;
pub const NESTED_INDEXES: usize = 32;
pub const REFERRER_PAGES: usize = 10;
pub const REDIRECTS: usize = 5;
pub const ATTEMPTS: u32 = 3;
pub const PARALLEL_REQUESTS: usize = 8;

pub const CONNECT_TIME: Duration = Duration::from_secs(5);
pub const REQUEST_TIME: Duration = Duration::from_secs(30);
pub const CREDENTIAL_HELPER_TIME: Duration = Duration::from_secs(10);
/// A registry that refuses us is offered a new login at most this often.
pub const NEW_LOGIN_AFTER: Duration = Duration::from_secs(2);
/// A longer `Retry-After` is not waited for: requests fail at once until it has passed.
pub const RETRY_WAIT: Duration = Duration::from_secs(3);
pub const BACK_OFF: Duration = Duration::from_secs(300);
/// A signature whose annotations are larger together counts as having none.
pub const ANNOTATION_BYTES: usize = 16 << 10;

/// One Notation signature, with its chain and its timestamp.
pub const ENVELOPE_BYTES: usize = 64 << 10;
pub const CHAIN_LENGTH: usize = 10;
/// Of OCSP responders, and of CRLs, for one certificate.
pub const REVOCATION_ADDRESSES: usize = 3;
pub const OCSP_BYTES: usize = 64 << 10;
pub const CRL_BYTES: usize = 32 << 20;
pub const OCSP_TIME: Duration = Duration::from_secs(2);
/// For a CRL, and for a call to AWS Signer.
pub const CRL_TIME: Duration = Duration::from_secs(5);
