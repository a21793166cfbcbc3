//! What the shim reports: events, the inventory, and the objects that CEL policies scan.

pub mod events;
pub mod inventory;
pub mod scan;
