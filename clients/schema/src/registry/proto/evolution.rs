//! Whether one Protobuf file reads what another wrote, by the rules of Confluent's registry.
//!
//! Any message of a file may be a value's, so each must stay. Fields go by their numbers.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::type_name;
use crate::protobuf::family;
use crate::{COMPARISONS_MAX, Why};

/// A reader's message, and the writer's in its place.
type Pair = (MessageDescriptor, MessageDescriptor);

pub(super) fn check(reader: &FileDescriptor, writer: &FileDescriptor, compared: &mut usize) -> Why {
    if reader.package_name() != writer.package_name() {
        return Err(format!(
            "the package {:?} has become {:?}",
            writer.package_name(),
            reader.package_name()
        ));
    }
    let is_own = |message: &MessageDescriptor| message.parent_file() == *writer && !message.is_map_entry();
    let mut due = Vec::new();
    for written in writer.parent_pool().all_messages().filter(is_own) {
        let read = reader.parent_pool().get_message_by_name(written.full_name());
        let read = read.filter(|read| read.parent_file() == *reader);
        due.push((read.ok_or_else(|| format!("message {} is removed", written.full_name()))?, written));
    }
    let mut seen = BTreeSet::new();
    while let Some((read, written)) = due.pop() {
        if !seen.insert((read.full_name().to_owned(), written.full_name().to_owned())) {
            continue;
        }
        *compared += 1 + read.fields().len() + written.fields().len();
        if *compared > COMPARISONS_MAX {
            return Err("the two are too intricate to compare".into());
        }
        let compare = fields(&read, &written, &mut due).and_then(|()| oneofs(&read, &written));
        compare.map_err(|why| format!("in message {}, {why}", read.full_name()))?;
    }
    Ok(())
}

fn fields(read: &MessageDescriptor, written: &MessageDescriptor, due: &mut Vec<Pair>) -> Why {
    if let Some(old) =
        written.fields().find(|old| old.is_required() && read.get_field(old.number()).is_none())
    {
        return Err(format!("the required field {} is removed", old.name()));
    }
    for field in read.fields() {
        let refuse = |why: &str| Err(format!("field {}, {}, {why}", field.number(), field.name()));
        let old = written.get_field(field.number());
        if field.is_required() && old.as_ref().is_none_or(|old| !old.is_required()) {
            return refuse("is required, and may not have been written");
        }
        let Some(old) = old else { continue };
        let encoding = |field: &FieldDescriptor| family(field.field_descriptor_proto().r#type());
        match (field.kind(), old.kind()) {
            (Kind::Message(now), Kind::Message(was))
                if field.is_map() == old.is_map()
                    && (field.is_map() || local_name(&now) == local_name(&was)) =>
            {
                due.push((now, was));
            }
            (now, was)
                if now.as_message().or(was.as_message()).is_some() || encoding(&field) != encoding(&old) =>
            {
                return refuse(&format!(
                    "was written as {} and is read as {}",
                    type_name(&was),
                    type_name(&now)
                ));
            }
            // One string reads a list of them, but one number cannot read a packed list.
            (Kind::String | Kind::Bytes, _) => {}
            _ if old.is_list() && !field.is_list() => return refuse("is no longer repeated"),
            _ if field.is_list() && old.supports_presence() => return refuse("has become repeated"),
            _ => {}
        }
    }
    Ok(())
}

fn oneofs(read: &MessageDescriptor, written: &MessageDescriptor) -> Why {
    // A reader keeps one field of a oneof, so the writer must never have set two.
    let mut firsts = BTreeMap::new();
    for field in read.fields() {
        let (Some(oneof), Some(old)) = (oneof_of(&field), written.get_field(field.number())) else {
            continue;
        };
        let first = firsts.entry(oneof).or_insert_with(|| old.clone());
        if *first != old && (oneof_of(first).is_none() || oneof_of(first) != oneof_of(&old)) {
            return Err(format!(
                "{} and {} may both have been written, and are in one oneof",
                first.name(),
                old.name()
            ));
        }
    }
    // A reader that lacks one case takes it for none. A oneof may only go as a whole.
    let names: BTreeSet<_> = read.oneofs().map(|oneof| oneof.name().to_owned()).collect();
    for oneof in written.oneofs() {
        let cases = oneof.fields().filter(|old| oneof_of(old).is_some());
        let (kept, gone): (Vec<_>, Vec<_>) = cases.partition(|old| read.get_field(old.number()).is_some());
        if let Some(gone) = gone.first().filter(|_| !kept.is_empty() || names.contains(oneof.name())) {
            return Err(format!("field {} is removed from the oneof {}", gone.name(), oneof.name()));
        }
    }
    Ok(())
}

/// The one that `optional` makes for a field does not count.
fn oneof_of(field: &FieldDescriptor) -> Option<i32> {
    let proto = field.field_descriptor_proto();
    proto.oneof_index.filter(|_| !proto.proto3_optional())
}

fn local_name(message: &MessageDescriptor) -> &str {
    message.full_name()[message.package_name().len()..].trim_start_matches('.')
}
