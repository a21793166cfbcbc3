//! A revoked digest is revoked inside an index too.
