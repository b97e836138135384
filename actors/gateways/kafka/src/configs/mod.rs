//! Kafka's configs. Some stand for policies, and the others are kept as they were written.

mod alter;
mod describe;
mod groups;
mod mirrored;
mod table;

pub(crate) use self::alter::{as_edits, change, edit, replace};
pub(crate) use self::describe::{describe, of_new_topic};
pub use self::mirrored::policies_for;

/// The kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

/// The types of value.
const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;
