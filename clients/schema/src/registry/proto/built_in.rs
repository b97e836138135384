//! The files that Confluent's clients import without registering them, apart from `google/protobuf`'s.

pub(super) const META: &str = "confluent/meta.proto";

const META_BODY: &str = r#"package confluent; import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
    message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

pub(super) fn text(name: &str) -> Option<String> {
    let body = match name.strip_suffix(".proto")?.rsplit_once('/')? {
        ("confluent", "meta") => META_BODY.into(),
        ("confluent/types", "decimal") => r#"import public "confluent/type/decimal.proto";"#.into(),
        ("confluent/type", file) => format!("package confluent.type; {}", confluent_type(file)?),
        ("google/type", file) => format!("package google.type; {}", google_type(file)?),
        _ => return None,
    };
    Some(format!(r#"syntax = "proto3"; {body}"#))
}

fn confluent_type(file: &str) -> Option<String> {
    match file {
        "decimal" => Some(message("Decimal", "bytes value, uint32 precision, int32 scale")),
        "variant" => Some(message("Variant", "bytes metadata, bytes value")),
        _ => None,
    }
}

fn google_type(file: &str) -> Option<String> {
    let import = |file: &str| format!(r#"import "google/protobuf/{file}.proto";"#);
    Some(match file {
        "calendar_period" => symbols(
            "CalendarPeriod",
            "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR",
        ),
        "color" => {
            import("wrappers")
                + &message("Color", "float red, float green, float blue, google.protobuf.FloatValue alpha")
        }
        "date" => message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => {
            let date_time = "message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; \
                 int32 minutes = 5; int32 seconds = 6; int32 nanos = 7; \
                 oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }";
            import("duration") + date_time + &message("TimeZone", "string id, string version")
        }
        "dayofweek" => symbols(
            "DayOfWeek",
            "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY",
        ),
        "decimal" => message("Decimal", "string value"),
        "expr" => message("Expr", "string expression, string title, string description, string location"),
        "fraction" => message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => {
            let fields = "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time";
            import("timestamp") + &message("Interval", fields)
        }
        "latlng" => message("LatLng", "double latitude, double longitude"),
        "localized_text" => message("LocalizedText", "string text, string language_code"),
        "money" => message("Money", "string currency_code, int64 units, int32 nanos"),
        "month" => symbols(
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
        ),
        "phone_number" => {
            "message PhoneNumber { message ShortCode { string region_code = 1; string number = 2; } \
             oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }"
                .into()
        }
        "postal_address" => message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, string sorting_code, \
             string administrative_area, string locality, string sublocality, repeated string address_lines, \
             repeated string recipients, string organization",
        ),
        "quaternion" => message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos"),
        _ => return None,
    })
}

/// Its fields are numbered from 1.
fn message(name: &str, fields: &str) -> String {
    let fields: Vec<_> =
        fields.split(',').zip(1..).map(|(field, number)| format!("{field} = {number};")).collect();
    format!("message {name} {{ {} }}", fields.concat())
}

/// An enum, whose values are numbered from 0.
fn symbols(name: &str, values: &str) -> String {
    let values: Vec<_> =
        values.split(' ').zip(0..).map(|(value, number)| format!("{value} = {number};")).collect();
    format!("enum {name} {{ {} }}", values.concat())
}
