//! Writes a linked file as `.proto` text, with every type under its full name and with no comments.
//!
//! Confluent's Java clients print a schema anew, with public imports and oneofs last, and look it up by that text. So these
//! come last here too.

use std::collections::BTreeSet;

use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind,
};
use prost_reflect::{MessageDescriptor, OneofDescriptor, ServiceDescriptor, Syntax, Value};
use prost_types::FieldDescriptorProto;
use prost_types::field_descriptor_proto::Label;

use super::options::{Spent, assignments, constant, quoted};
use super::type_name;
use crate::Why;

/// With `normalize`, imports, fields and enums are put in order. Messages never are, since values name them by place.
pub(super) fn file(file: &FileDescriptor, normalize: bool) -> Why<String> {
    let is_proto3 = file.syntax() == Syntax::Proto3;
    let mut printer =
        Printer { text: String::new(), depth: 0, is_proto3, normalize, spent: Spent::default() };
    printer.line(&format!(r#"syntax = "proto{}";"#, if is_proto3 { 3 } else { 2 }));
    if !file.package_name().is_empty() {
        printer.line(&format!("package {};", file.package_name()));
    }
    let proto = file.file_descriptor_proto();
    let import = |(name, index): (&String, i32)| {
        let public = if proto.public_dependency.contains(&index) { "public " } else { "" };
        format!("import {public}{};", quoted(name.as_bytes()))
    };
    let mut imports = printer.ordered(proto.dependency.iter().zip(0..).map(import), String::clone);
    imports.sort_by_key(|line| line.starts_with("import public"));
    imports.iter().for_each(|line| printer.line(line));
    printer.options(&file.options());
    file.messages().for_each(|message| printer.message(&message));
    printer.enums(file.enums());
    printer.extensions(file.extensions());
    file.services().for_each(|service| printer.service(&service));
    if printer.spent.is_too_much() {
        return Err("its options are too large as text".into());
    }
    Ok(printer.text)
}

/// An optional field of proto3 has a oneof of its own, which its text does not show.
fn declared_oneof(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|_| !field.field_descriptor_proto().proto3_optional())
}

struct Printer {
    text: String,
    depth: usize,
    is_proto3: bool,
    normalize: bool,
    spent: Spent,
}

impl Printer {
    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
    }

    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        if self.depth == 0 {
            self.line("");
        }
        self.line(&format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    fn ordered<T, K: Ord>(&self, items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
        let mut items: Vec<_> = items.collect();
        if self.normalize {
            items.sort_by_cached_key(key);
        }
        items
    }

    fn options(&mut self, options: &DynamicMessage) {
        assignments(options, &self.spent).iter().for_each(|option| self.line(&format!("option {option};")));
    }

    fn ranges(&mut self, keyword: &str, ranges: impl Iterator<Item = (i64, i64)>) {
        for (first, last) in self.ordered(ranges, |range| *range) {
            let last = if first == last { String::new() } else { format!(" to {last}") };
            self.line(&format!("{keyword} {first}{last};"));
        }
    }

    fn reserved_names<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        for name in self.ordered(names, |name| *name) {
            self.line(&format!("reserved {};", quoted(name.as_bytes())));
        }
    }

    fn message(&mut self, message: &MessageDescriptor) {
        let proto = message.descriptor_proto();
        let nested: Vec<_> = message.child_messages().collect();
        // A map that comes before a message counts in that message's path, which `map<>` cannot say.
        let spells_maps = !self.normalize && !nested.is_sorted_by_key(MessageDescriptor::is_map_entry);
        self.block(&format!("message {}", message.name()), |this| {
            this.options(&message.options());
            let inclusive = |start: i32, end: i32| (i64::from(start), i64::from(end) - 1);
            this.ranges("reserved", proto.reserved_range.iter().map(|it| inclusive(it.start(), it.end())));
            this.reserved_names(message.reserved_names());
            this.ranges("extensions", proto.extension_range.iter().map(|it| inclusive(it.start(), it.end())));
            let fields = proto.field.iter().filter_map(|field| message.get_field_by_name(field.name()));
            let mut printed_oneofs = BTreeSet::new();
            let mut fields = this.ordered(fields, FieldDescriptor::number);
            fields.sort_by_key(|field| declared_oneof(field).is_some());
            for field in fields {
                match declared_oneof(&field) {
                    None => this.field(&field, spells_maps),
                    Some(oneof) if printed_oneofs.insert(oneof.name().to_owned()) => {
                        this.block(&format!("oneof {}", oneof.name()), |this| {
                            this.options(&oneof.options());
                            for field in this.ordered(oneof.fields(), FieldDescriptor::number) {
                                this.field(&field, spells_maps);
                            }
                        });
                    }
                    Some(_) => {}
                }
            }
            for nested in nested.iter().filter(|nested| spells_maps || !nested.is_map_entry()) {
                this.message(nested);
            }
            this.enums(message.child_enums());
            this.extensions(message.child_extensions());
        });
    }

    fn field(&mut self, field: &FieldDescriptor, spells_maps: bool) {
        let (proto, kind) = (field.field_descriptor_proto(), field.kind());
        let declared = match &kind {
            Kind::Message(entry) if field.is_map() && !spells_maps => {
                let halves = [entry.map_entry_key_field(), entry.map_entry_value_field()];
                format!("map<{}>", halves.map(|half| type_name(&half.kind())).join(", "))
            }
            _ => format!("{}{}", self.label(proto), type_name(&kind)),
        };
        let mut options = default_of(proto, field.default_value(), &kind);
        if field.json_name() != usual_json_name(field.name()) {
            options.push(format!("json_name = {}", quoted(field.json_name().as_bytes())));
        }
        options.extend(assignments(&field.options(), &self.spent));
        self.numbered(&format!("{declared} {}", field.name()), proto.number(), &options);
    }

    fn label(&self, field: &FieldDescriptorProto) -> &'static str {
        match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if field.proto3_optional() => "optional ",
            Label::Optional if self.is_proto3 || field.oneof_index.is_some() => "",
            Label::Optional => "optional ",
        }
    }

    fn numbered(&mut self, what: &str, number: i32, options: &[String]) {
        let options = if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) };
        self.line(&format!("{what} = {number}{options};"));
    }

    fn enums(&mut self, enums: impl Iterator<Item = EnumDescriptor>) {
        for known in self.ordered(enums, |known| known.name().to_owned()) {
            let proto = known.enum_descriptor_proto();
            self.block(&format!("enum {}", known.name()), |this| {
                this.options(&known.options());
                this.ranges(
                    "reserved",
                    proto.reserved_range.iter().map(|it| (it.start().into(), it.end().into())),
                );
                this.reserved_names(known.reserved_names());
                // The first is the default, so they keep their order.
                for value in proto.value.iter().filter_map(|value| known.get_value_by_name(value.name())) {
                    let options = assignments(&value.options(), &this.spent);
                    this.numbered(value.name(), value.number(), &options);
                }
            });
        }
    }

    fn extensions(&mut self, extensions: impl Iterator<Item = ExtensionDescriptor>) {
        for extension in self.ordered(extensions, |extension| extension.name().to_owned()) {
            let (proto, kind) = (extension.field_descriptor_proto(), extension.kind());
            self.block(&format!("extend .{}", extension.containing_message().full_name()), |this| {
                let mut options = default_of(proto, extension.default_value(), &kind);
                options.extend(assignments(&extension.options(), &this.spent));
                let declared = format!("{}{} {}", this.label(proto), type_name(&kind), extension.name());
                this.numbered(&declared, proto.number(), &options);
            });
        }
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        let side = |is_stream: bool, message: MessageDescriptor| {
            format!("({}.{})", if is_stream { "stream " } else { "" }, message.full_name())
        };
        self.block(&format!("service {}", service.name()), |this| {
            this.options(&service.options());
            for method in service.methods() {
                let input = side(method.is_client_streaming(), method.input());
                let output = side(method.is_server_streaming(), method.output());
                let head = format!("rpc {}{input} returns {output}", method.name());
                this.block(&head, |this| this.options(&method.options()));
            }
        });
    }
}

/// The option `default`, if the field has it.
fn default_of(field: &FieldDescriptorProto, value: Value, kind: &Kind) -> Vec<String> {
    field
        .default_value
        .iter()
        .map(|_| format!("default = {}", constant(&value, kind, &Spent::default())))
        .collect()
}

fn usual_json_name(name: &str) -> String {
    let mut words = name.split('_');
    let mut json_name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        json_name.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
    }
    json_name
}
