//! Protobuf files. `protox-parse` reads their text, and `prost-reflect` links and checks them.

mod built_in;
mod decode;
mod evolution;
mod limits;
mod options;
mod print;
mod screen;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_protocol::varint;
use prost::Message;
use prost_reflect::{DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use prost_types::{DescriptorProto, FileDescriptorProto};

use self::limits::Limits;
use super::{FIRST_MESSAGE, Sources, in_reference};
use crate::Why;
use crate::text::{Decoded, malformed};

/// What Confluent's clients call the file that is not one of the references.
const OWN_NAME: &str = "default";
/// How deep a message may be declared within others.
const PATH_MAX: u64 = 32;

#[derive(Debug)]
pub(super) struct Proto(FileDescriptor);

impl Proto {
    pub fn link(sources: &Sources) -> Why<Self> {
        let link = || {
            let (pool, limits) = (DescriptorPool::new(), Limits::default());
            let mut linker = Linker { sources, pool, limits, open: Vec::new() };
            linker.add(OWN_NAME, &sources.text)?;
            linker.pool.get_file_by_name(OWN_NAME).map(Self).ok_or_else(|| "it has no file".into())
        };
        // The libraries assert some things of their input, such as the layout of a file's own `descriptor.proto`.
        std::panic::catch_unwind(link).unwrap_or_else(|_| Err("it cannot be linked".into()))
    }

    pub fn descriptor(&self) -> String {
        STANDARD.encode(self.0.encode_to_vec())
    }

    pub fn print(&self, normalize: bool) -> Why<String> {
        print::file(&self.0, normalize)
    }

    pub fn can_read(&self, writer: &Self, steps: &mut usize) -> Why {
        evolution::check(&self.0, &writer.0, steps)
    }

    /// The message at a path of indexes, each among those that the one before declares.
    pub fn message(&self, path: &[usize]) -> Option<MessageDescriptor> {
        let (first, rest) = path.split_first()?;
        let outermost = self.0.messages().nth(*first)?;
        rest.iter().try_fold(outermost, |message, index| message.child_messages().nth(*index))
    }

    pub fn decode(&self, mut payload: &[u8], room: usize) -> Decoded<String> {
        let message = take_path(&mut payload).and_then(|path| self.message(&path));
        let message = message.ok_or_else(|| malformed("it names no message of the file"))?;
        decode::to_json(&message, payload, room)
    }
}

/// Takes a message's path off the front of a payload: a count and the indexes, as zigzag varints.
pub(super) fn take_path(payload: &mut &[u8]) -> Option<Vec<usize>> {
    let mut take = || varint::take(payload).filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2);
    match take()? {
        0 => Some(FIRST_MESSAGE.into()),
        count @ ..=PATH_MAX => (0..count).map(|_| take()?.try_into().ok()).collect(),
        _ => None,
    }
}

/// A message of Google's that is shown as one value.
pub(super) enum WellKnown {
    Timestamp,
    Wrapper(FieldDescriptor),
}

pub(super) fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
    // A file of either name is always the built-in one.
    match (message.parent_file_descriptor_proto().name(), message.get_field(1)) {
        ("google/protobuf/timestamp.proto", _) => Some(WellKnown::Timestamp),
        ("google/protobuf/wrappers.proto", Some(value)) => Some(WellKnown::Wrapper(value)),
        _ => None,
    }
}

/// A scalar's type as `.proto` text has it, or a message's or an enum's full name.
fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(known) => format!(".{}", known.full_name()),
        scalar => format!("{scalar:?}").to_lowercase(),
    }
}

struct Linker<'a> {
    sources: &'a Sources,
    pool: DescriptorPool,
    limits: Limits,
    /// The files whose imports are being added.
    open: Vec<String>,
}

impl Linker<'_> {
    /// Adds a file after its imports. It recurses once for each reference at most.
    fn add(&mut self, name: &str, text: &str) -> Why {
        // No text of a file is base64, since each has a space, a semicolon or a brace.
        let encoded = STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty());
        let mut file = match &encoded {
            Some(bytes) => FileDescriptorProto::decode(&**bytes).map_err(|error| error.to_string())?,
            None => parse(name, text)?,
        };
        // The linker panics as it reports this.
        if let Some(syntax) = file.syntax.as_deref().filter(|syntax| !["proto2", "proto3"].contains(syntax)) {
            return Err(format!("its syntax is {syntax:.40}, and only proto2 and proto3 are taken"));
        }
        self.limits.admit(&file, encoded.is_none())?;
        self.open.push(name.into());
        for import in &file.dependency {
            self.import(import)?;
        }
        self.open.pop();
        let added = match encoded {
            // It is added as it came, since its type would drop the options that the file itself defines.
            Some(mut bytes) => {
                // Of a field that comes twice, the last counts.
                prost::encoding::string::encode(1, &name.to_owned(), &mut bytes);
                self.pool.decode_file_descriptor_proto(&*bytes)
            }
            None => {
                file.message_type.iter_mut().for_each(move_map_entries_last);
                self.pool.add_file_descriptor_proto(file)
            }
        };
        added.map_err(|error| error.to_string())
    }

    fn import(&mut self, name: &str) -> Why {
        if self.open.iter().any(|open| open == name) {
            return Err(format!("{name} imports itself"));
        }
        if self.pool.get_file_by_name(name).is_some() {
            return Ok(());
        }
        if let Some(google) = DescriptorPool::global().get_file_by_name(name) {
            for import in &google.file_descriptor_proto().dependency {
                self.import(import)?;
            }
            let file = google.file_descriptor_proto().clone();
            return self.pool.add_file_descriptor_proto(file).map_err(|error| error.to_string());
        }
        if name.starts_with("google/protobuf/") {
            return Err(format!("{name:.200} is not one of Protobuf's own files that are known here"));
        }
        let referenced = self.sources.referenced.iter().find(|(known, _)| known == name);
        let text = referenced.map(|(_, text)| text.clone()).or_else(|| built_in::text(name));
        let text =
            text.ok_or_else(|| format!("it imports {name:.200}, which is not among its references"))?;
        self.add(name, &text).map_err(in_reference(name))
    }
}

fn parse(name: &str, text: &str) -> Why<FileDescriptorProto> {
    screen::screen(text)?;
    let mut file = protox_parse::parse(name, text).map_err(|error| {
        let before = error.span().and_then(|span| text.as_bytes().get(..span.start)).unwrap_or_default();
        format!("in line {}, {error}", 1 + before.iter().filter(|byte| **byte == b'\n').count())
    })?;
    // The linker would search it for each error and each option.
    file.source_code_info = None;
    // Kafka Connect uses these options without importing them.
    let uses_meta =
        ["file", "message", "field", "enum", "enum_value"].map(|kind| format!("(confluent.{kind}_meta)"));
    if uses_meta.iter().any(|option| text.contains(option))
        && !file.dependency.iter().any(|it| it == built_in::META)
    {
        file.dependency.push(built_in::META.into());
    }
    Ok(file)
}

fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

/// The parser puts the type behind a `map<>` where that field is. For Confluent's clients it takes no place in the path
/// of a message, unless the text spells it out.
fn move_map_entries_last(message: &mut DescriptorProto) {
    message.nested_type.sort_by_key(is_map_entry);
    message.nested_type.iter_mut().for_each(move_map_entries_last);
}
