//! A question has one answer, whichever way it takes.

mod counts;
mod sources;
