//! The rules of a move that do not depend on how far it has come.

pub mod group;

pub mod target;
