//! The rules of what spans partitions, as plain values. A broker's actor drives each.

#![expect(
    missing_docs,
    reason = "it is internal to the broker, so an item whose name says all has no comment"
)]

pub mod group;
