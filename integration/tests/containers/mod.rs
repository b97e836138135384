//! The image, and clusters whose links are cut.

mod compose;
mod cuts;
mod harness;
mod homes;
mod regions;
