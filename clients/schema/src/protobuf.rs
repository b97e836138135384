//! Protobuf schemas that are given as descriptors, and which of them read each other's bytes.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use serde::Deserialize;

use crate::{COMPARISONS_MAX, Why};

/// The longest full name of a message. Each repeats its parent's, so this bounds their memory.
const NAME_BYTES_MAX: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Definition {
    file_descriptor_set: String,
    root_message_type_name: String,
}

#[derive(Debug)]
pub(crate) struct Descriptors {
    root: String,
    /// Each message's fields by number, under its full name with no leading dot.
    messages: BTreeMap<String, BTreeMap<i32, FieldDescriptorProto>>,
}

impl Descriptors {
    /// Also gives the text that identifies it.
    pub fn parse(data: &[u8]) -> Why<(Self, String)> {
        let definition: Definition = serde_json::from_slice(data).map_err(|error| error.to_string())?;
        let (root, encoded) =
            (definition.root_message_type_name, definition.file_descriptor_set.trim_end_matches('='));
        let bytes = STANDARD_NO_PAD.decode(encoded).map_err(|error| format!("fileDescriptorSet: {error}"))?;
        let set =
            FileDescriptorSet::decode(&*bytes).map_err(|error| format!("fileDescriptorSet: {error}"))?;
        let mut messages = BTreeMap::new();
        for file in &set.file {
            collect(file.package(), &file.message_type, &mut messages)?;
        }
        if !messages.contains_key(&root) {
            return Err(format!("its descriptors have no message {root}"));
        }
        let identity = format!("{root} {encoded}");
        Ok((Self { root, messages }, identity))
    }

    pub fn can_read(&self, writer: &Self) -> Why {
        if self.root != writer.root {
            return Err(format!("message {} is not {}", writer.root, self.root));
        }
        let mut due = vec![(self.root.as_str(), writer.root.as_str())];
        let (mut seen, mut compared) = (BTreeSet::new(), 0);
        while let Some((name, written_name)) = due.pop() {
            if !seen.insert((name, written_name)) {
                continue;
            }
            let (Some(read), Some(written)) = (self.messages.get(name), writer.messages.get(written_name))
            else {
                // A message from a file that was left out can be compared only by name.
                if name == written_name {
                    continue;
                }
                return Err(format!("message {written_name} is not {name}"));
            };
            compared += read.len();
            if compared > COMPARISONS_MAX {
                return Err("the two are too intricate to compare".into());
            }
            for (number, field) in read {
                let refuse = |why: &str| Err(format!("field {number} of {name}, {}, {why}", field.name()));
                let old = written.get(number);
                if field.label() == Label::Required && old.is_none_or(|old| old.label() != Label::Required) {
                    return refuse("is required, and may not have been written");
                }
                let Some(old) = old else { continue };
                if (field.label() == Label::Repeated) != (old.label() == Label::Repeated) {
                    return refuse("is repeated in only one of them");
                }
                if family(field.r#type()) != family(old.r#type()) {
                    let (was, is) = (old.r#type().as_str_name(), field.r#type().as_str_name());
                    return refuse(&format!("was written as {was} and is read as {is}"));
                }
                if matches!(field.r#type(), Type::Message | Type::Group) {
                    due.push((
                        field.type_name().trim_start_matches('.'),
                        old.type_name().trim_start_matches('.'),
                    ));
                }
            }
        }
        Ok(())
    }
}

/// The decoder has bounded how deep messages nest.
fn collect(
    scope: &str,
    messages: &[DescriptorProto],
    into: &mut BTreeMap<String, BTreeMap<i32, FieldDescriptorProto>>,
) -> Why {
    for message in messages {
        let name =
            if scope.is_empty() { message.name().into() } else { format!("{scope}.{}", message.name()) };
        if name.len() > NAME_BYTES_MAX {
            return Err(format!("a message's full name is over {NAME_BYTES_MAX} bytes"));
        }
        collect(&name, &message.nested_type, into)?;
        into.insert(name, message.field.iter().map(|field| (field.number(), field.clone())).collect());
    }
    Ok(())
}

/// One type for each group that Protobuf's rules for updating a message let stand for each other.
pub(crate) fn family(kind: Type) -> Type {
    match kind {
        Type::Int32 | Type::Uint32 | Type::Uint64 | Type::Bool | Type::Enum => Type::Int64,
        Type::Sint32 => Type::Sint64,
        Type::Sfixed32 => Type::Fixed32,
        Type::Sfixed64 => Type::Fixed64,
        Type::String => Type::Bytes,
        other => other,
    }
}
