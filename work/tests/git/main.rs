//! The helper against real git, with a remote in a folder. These tests need neither root nor a
//! network.

mod branch;
mod contents;
mod review;
mod session;
