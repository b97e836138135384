//! Avro schemas, read as leniently as Pulsar reads them.
//!
//! Its clients make schemas from classes, with `$` in names and defaults that do not fit their types. So the
//! library is told to take any name, and is not shown defaults.

mod decode;
mod limits;
mod resolution;
mod values;

use std::collections::HashMap;
use std::sync::Once;

use apache_avro::error::Details;
use apache_avro::schema::{Name, RecordField, ResolvedSchema};
use apache_avro::validator::{self, EnumSymbolNameValidator, RecordFieldNameValidator};
use apache_avro::validator::{SchemaNameValidator, SchemaNamespaceValidator};
use apache_avro::{AvroResult, Schema};
use serde_json::{Map, Value, json};

pub(crate) use self::resolution::Renaming;
use crate::Why;

/// The attribute that holds a field's default.
const DEFAULT: &str = "geminga.default";
/// The attribute that holds a named type's aliases. The library would copy the type once for each.
const ALIASES: &str = "geminga.aliases";
/// The name of the record that holds a schema and those that it refers to.
const LINKED: &str = "(linked)";
const NAME_BYTES_MAX: usize = 1024;

/// A schema with logical types reduced to those beneath them.
#[derive(Debug)]
pub(crate) struct Avro {
    root: Schema,
    named: HashMap<Name, Schema>,
    /// Whether a default of the wrong type counts as none. Pulsar's Java client gives topics such schemas, and reads by them.
    checks_defaults: bool,
}

impl Avro {
    /// Also gives the text that identifies it.
    pub fn parse(data: &[u8]) -> Why<(Self, String)> {
        let mut json: Value =
            serde_json::from_slice(data).map_err(|error| format!("it is not JSON: {error}"))?;
        if json["type"] == "object" {
            return Err("it looks like JSON Schema: describe the values with an Avro record instead".into());
        }
        each_object(&mut json, &mut |object, _| drop(object.remove("doc")));
        json.sort_all_objects();
        let identity = json.to_string();
        Ok((Self::from_json(json)?, identity))
    }

    /// The last of some schemas, each of which may use the types that those before it define.
    pub fn linked(schemas: &[Value]) -> Why<Self> {
        let field = |(index, schema)| json!({"name": format!("part{index}"), "type": schema});
        let fields: Vec<_> = schemas.iter().enumerate().map(field).collect();
        let mut all = Self::from_json(json!({"type": "record", "name": LINKED, "fields": fields}))?;
        let Schema::Record(record) = &mut all.root else { return Err("it is no schema".into()) };
        all.root = record.fields.pop().ok_or("it is no schema")?.schema;
        all.named.retain(|name, _| name.name() != LINKED);
        Ok(Self { checks_defaults: true, ..all })
    }

    /// Whether a value is one string of bytes.
    pub fn is_bytes(&self) -> bool {
        matches!(self.root, Schema::Bytes)
    }

    fn from_json(mut json: Value) -> Why<Self> {
        configure_library();
        limits::check_copies(&mut json)?;
        each_object(&mut json, &mut |object, is_field| {
            object.remove("logicalType");
            let (from, to) = if is_field { ("default", DEFAULT) } else { ("aliases", ALIASES) };
            if let Some(value) = object.remove(from) {
                object.insert(to.into(), value);
            }
        });
        let root = Schema::parse(json).map_err(|error| error.to_string())?;
        let resolved = ResolvedSchema::new(&root).map_err(|error| error.to_string())?;
        let named =
            resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
        Ok(Self { root, named, checks_defaults: false })
    }

    /// The type itself, if this only names one.
    fn follow<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.named.get(name).unwrap_or(schema),
            _ => schema,
        }
    }
}

fn default_of(field: &RecordField) -> Option<&Value> {
    field.custom_attributes.get(DEFAULT)
}

/// A type as an error names it.
fn describe(schema: &Schema) -> String {
    let kind = format!("{:?}", apache_avro::schema::SchemaKind::from(schema)).to_lowercase();
    match schema {
        Schema::Union(union) => union.variants().iter().map(describe).collect::<Vec<_>>().join(" or "),
        Schema::Ref { name } => name.name().into(),
        _ => schema.name().map_or_else(|| kind.clone(), |name| format!("{kind} {}", name.name())),
    }
}

/// Visits each object that is a type, or with `true` a field. The JSON parser has bounded the depth.
fn each_object(json: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>, bool)) {
    match json {
        Value::Array(union) => union.iter_mut().for_each(|branch| each_object(branch, visit)),
        Value::Object(object) => {
            visit(object, false);
            for (key, value) in object {
                match (key.as_str(), value) {
                    ("type" | "items" | "values", inner) => each_object(inner, visit),
                    ("fields", Value::Array(fields)) => {
                        for field in fields.iter_mut().filter_map(Value::as_object_mut) {
                            visit(field, true);
                            field.get_mut("type").into_iter().for_each(|inner| each_object(inner, visit));
                        }
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// These settings are the process's. An application that made its own first keeps them.
fn configure_library() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        drop(validator::set_schema_name_validator(Box::new(AnyName)));
        drop(validator::set_schema_namespace_validator(Box::new(AnyName)));
        drop(validator::set_record_field_name_validator(Box::new(AnyName)));
        drop(validator::set_enum_symbol_name_validator(Box::new(AnyName)));
    });
}

struct AnyName;

fn check_name(name: &str, may_be_empty: bool) -> AvroResult<()> {
    if name.len() > NAME_BYTES_MAX || (name.is_empty() && !may_be_empty) {
        return Err(Details::InvalidSchemaName(name.chars().take(80).collect(), ".{1,1024}").into());
    }
    Ok(())
}

impl SchemaNameValidator for AnyName {
    fn validate(&self, name: &str) -> AvroResult<usize> {
        let start = name.rfind('.').map_or(0, |dot| dot + 1);
        check_name(name, false).and(check_name(&name[start..], false)).map(|()| start)
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, namespace: &str) -> AvroResult<()> {
        check_name(namespace, true)
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, name: &str) -> AvroResult<()> {
        check_name(name, false)
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, symbol: &str) -> AvroResult<()> {
        check_name(symbol, false)
    }
}
