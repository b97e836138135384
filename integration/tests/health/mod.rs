//! What a region does with too few or lost storage nodes, and what it says of itself. Real nodes, on a paused clock.

mod copies;
mod cut_off;
mod giving_up;
mod nodes;
mod unloadable;
