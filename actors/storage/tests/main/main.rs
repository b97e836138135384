//! The storage node, through its public interface.

mod calls;
mod damage;
mod directory;
mod erasing;
mod harness;
mod model;
mod remote;
mod space;
mod supervision;
