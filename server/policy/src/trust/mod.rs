//! Trust material, and the places that it comes from.

mod key;
mod kms;
mod material;
mod name;
mod notation;
mod root;

pub use key::{HashAlgorithm, KeyType, PublicKey};
pub use kms::KmsKey;
pub(crate) use material::Supply;
pub use material::{Material, Source, TufOrigin, TufRepository};
pub use name::DistinguishedName;
pub use notation::{NotationIdentity, NotationStores, NotationTerms, SigningProfile};
pub use root::{Certificates, RootParts};
