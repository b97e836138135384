//! What a file must keep to before the linker sees it, which would otherwise recurse or grow without bound.

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};

use super::PATH_MAX;
use crate::Why;

/// The most declarations and options in a file and those that it imports.
const DECLARATIONS_MAX: usize = 20_000;
/// The longest full name. Each repeats its parent's, so this bounds their memory.
const NAME_BYTES_MAX: usize = 512;
/// The most reserved names and ranges in one message or enum. Each field is compared with them all.
const RESERVED_MAX: usize = 1000;
/// The linker follows every path through them.
const PUBLIC_IMPORTS_MAX: usize = 16;
const IMPORTS_MAX: usize = 200;
/// How deep an option's name and its value may each nest.
const OPTION_DEPTH_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Limits {
    declarations: usize,
    public_imports: usize,
    is_text: bool,
}

/// The options of a declaration that only text has.
macro_rules! options_of {
    ($declaration:expr) => {
        $declaration.options.as_ref().map_or(&[][..], |options| &options.uninterpreted_option)
    };
}

impl Limits {
    pub fn admit(&mut self, file: &FileDescriptorProto, is_text: bool) -> Why {
        self.is_text = is_text;
        self.public_imports += file.public_dependency.len();
        if self.public_imports > PUBLIC_IMPORTS_MAX || file.dependency.len() > IMPORTS_MAX {
            return Err(format!(
                "it has over {IMPORTS_MAX} imports, or over {PUBLIC_IMPORTS_MAX} public ones in all"
            ));
        }
        if file.source_code_info.as_ref().is_some_and(|info| !info.location.is_empty()) {
            return Err("its descriptor has source information: leave that out".into());
        }
        let mut scope = 0;
        for part in file.package().split('.').filter(|_| !file.package().is_empty()) {
            scope = self.declare(scope, part, &[])?;
        }
        self.options(options_of!(file))?;
        file.message_type.iter().try_for_each(|message| self.message(scope, message, 1))?;
        file.enum_type.iter().try_for_each(|known| self.enumeration(scope, known))?;
        file.extension.iter().try_for_each(|field| self.field(scope, field))?;
        for service in &file.service {
            let scope = self.declare(scope, service.name(), options_of!(service))?;
            for method in &service.method {
                self.declare(scope, method.name(), options_of!(method))?;
                [method.input_type(), method.output_type()]
                    .into_iter()
                    .try_for_each(|name| fits(name.len()))?;
            }
        }
        Ok(())
    }

    /// Takes and gives the length of a full name.
    fn declare(&mut self, scope: usize, name: &str, options: &[UninterpretedOption]) -> Why<usize> {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            return Err(format!("{name:?} is not a name"));
        }
        self.count(1)?;
        self.options(options)?;
        let length = scope + 1 + name.len();
        fits(length).map(|()| length)
    }

    fn count(&mut self, more: usize) -> Why {
        self.declarations += more;
        if self.declarations > DECLARATIONS_MAX {
            return Err(format!(
                "it has over {DECLARATIONS_MAX} declarations and options, with those of its imports"
            ));
        }
        Ok(())
    }

    fn options(&mut self, options: &[UninterpretedOption]) -> Why {
        self.count(options.len())?;
        for option in options {
            if !self.is_text {
                return Err("its descriptor has an option that was never interpreted".into());
            }
            if option.name.len() > OPTION_DEPTH_MAX || depth_of(option.aggregate_value()) > OPTION_DEPTH_MAX {
                return Err(format!("an option nests more than {OPTION_DEPTH_MAX} deep"));
            }
            option.name.iter().try_for_each(|part| fits(part.name_part.len()))?;
        }
        Ok(())
    }

    fn message(&mut self, scope: usize, message: &DescriptorProto, depth: u64) -> Why {
        let scope = self.declare(scope, message.name(), options_of!(message))?;
        if depth > PATH_MAX {
            return Err(format!("messages are declared more than {PATH_MAX} deep"));
        }
        few_enough(
            message.reserved_range.len() + message.reserved_name.len() + message.extension_range.len(),
        )?;
        check_map_entry(message)?;
        message.extension_range.iter().try_for_each(|range| self.options(options_of!(range)))?;
        for oneof in &message.oneof_decl {
            self.declare(scope, oneof.name(), options_of!(oneof))?;
        }
        message.field.iter().chain(&message.extension).try_for_each(|field| self.field(scope, field))?;
        message.enum_type.iter().try_for_each(|known| self.enumeration(scope, known))?;
        message.nested_type.iter().try_for_each(|nested| self.message(scope, nested, depth + 1))
    }

    fn field(&mut self, scope: usize, field: &FieldDescriptorProto) -> Why {
        self.declare(scope, field.name(), options_of!(field))?;
        if field.r#type() == Type::Group {
            return Err(format!("field {} is a group: use a message", field.name()));
        }
        fits(field.type_name().len()).and(fits(field.extendee().len()))
    }

    fn enumeration(&mut self, scope: usize, known: &EnumDescriptorProto) -> Why {
        let scope = self.declare(scope, known.name(), options_of!(known))?;
        few_enough(known.reserved_range.len() + known.reserved_name.len())?;
        known
            .value
            .iter()
            .try_for_each(|value| self.declare(scope, value.name(), options_of!(value)).map(drop))
    }
}

/// The library takes for granted that the type behind a map has a key and a value.
fn check_map_entry(message: &DescriptorProto) -> Why {
    let says_so = |option: &UninterpretedOption| {
        option.name.iter().any(|part| part.name_part == "map_entry") && option.identifier_value() != "false"
    };
    if !super::is_map_entry(message) && !options_of!(message).iter().any(says_so) {
        return Ok(());
    }
    let is_key = |key: &FieldDescriptorProto| {
        key.type_name().is_empty() && !matches!(key.r#type(), Type::Double | Type::Float | Type::Bytes)
    };
    let is_single = message.field.iter().all(|field| field.label() != Label::Repeated);
    match &message.field[..] {
        [key, value] if (key.number(), value.number()) == (1, 2) && is_key(key) && is_single => Ok(()),
        _ => Err(format!("{} is the entry of a map, and has not just a key and a value", message.name())),
    }
}

pub(super) fn fits(name_bytes: usize) -> Why {
    if name_bytes > NAME_BYTES_MAX {
        Err(format!("a full name is over {NAME_BYTES_MAX} bytes"))
    } else {
        Ok(())
    }
}

fn few_enough(reserved: usize) -> Why {
    if reserved > RESERVED_MAX {
        Err(format!("a type has over {RESERVED_MAX} reserved names and ranges"))
    } else {
        Ok(())
    }
}

/// How deep an option's value nests. The parser has written it anew, with no comments and with `"` around its strings.
fn depth_of(value: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = value.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'<' | b'[' if !in_string => depth += 1,
            b'}' | b'>' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
