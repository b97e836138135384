//! Validated names. A value of one of these types is well formed, also when it came off the wire.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Error, Result};

const NON_PERSISTENT: &str = "non-persistent://";
const PERSISTENT: &str = "persistent://";
/// Follows a namespace in the name of its internal topic. No name that a client gives can have a `$`.
const INTERNAL: &str = "/$coordinators";
/// Stands for the whole region, where a namespace's name would be.
const REGION: &str = "$/region";

/// Parses a name where it lies. Every delivery and receipt has names, and `try_from` would copy each twice.
struct Parser<T>(PhantomData<T>);

impl<T: FromStr<Err = Error>> de::Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $canonical:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Arc<str>);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parser(PhantomData))
            }
        }

        impl $name {
            /// The name in full.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let canonical: fn(&str) -> Result<Arc<str>> = $canonical;
                canonical(text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(
    /// One cluster of an instance, such as `us`.
    Region,
    |text| word("region", text, 64, "._-").map(Into::into)
);
name!(
    /// The owner of some namespaces, such as `public`.
    TenantName,
    |text| part("tenant", text).map(Into::into)
);
name!(
    /// A group of topics that share policies: `tenant/namespace`.
    NamespaceName,
    canonical_namespace
);
name!(
    /// `tenant/namespace/name`. A bare name is in `public/default`, and `non-persistent://` in front
    /// makes a topic that stores nothing.
    TopicName,
    canonical_topic
);
name!(
    /// A named position in a topic.
    SubscriptionName,
    |text| label("subscription", text)
);
name!(
    /// The name of a producer or a consumer.
    ClientName,
    |text| label("producer or consumer", text)
);
name!(
    /// What a client is known as: a token's subject, a user, or a certificate's common name.
    RoleName,
    |text| label("role", text)
);

impl NamespaceName {
    /// `public/default`, where bare topic names live.
    pub fn public_default() -> Self {
        Self("public/default".into())
    }

    /// What owns the internal topic of the coordinators that belong to no namespace. No request can have its name.
    #[doc(hidden)]
    pub fn of_region() -> Self {
        Self(REGION.into())
    }

    /// Whether it is [`NamespaceName::of_region`].
    #[doc(hidden)]
    pub fn is_of_region(&self) -> bool {
        &*self.0 == REGION
    }

    /// Parses a name that a server has stored or sent to another, which may be the region's.
    #[doc(hidden)]
    pub fn parse_stored(text: &str) -> Result<Self> {
        if text == REGION { Ok(Self::of_region()) } else { text.parse() }
    }

    /// The tenant that owns the namespace.
    pub fn tenant(&self) -> TenantName {
        TenantName(self.0.split_once('/').map_or(&*self.0, |(tenant, _)| tenant).into())
    }
}

impl TopicName {
    /// The topic in which a namespace's coordinators keep their state. Its name does not parse, so no request can have it.
    #[doc(hidden)]
    pub fn internal(namespace: &NamespaceName) -> Self {
        Self(format!("{namespace}{INTERNAL}").into())
    }

    /// Whether it is [`TopicName::internal`].
    #[doc(hidden)]
    pub fn is_internal(&self) -> bool {
        self.0.ends_with(INTERNAL)
    }

    /// Parses a name that a server has stored, which may be an internal one.
    #[doc(hidden)]
    pub fn parse_stored(text: &str) -> Result<Self> {
        match text.strip_suffix(INTERNAL) {
            Some(namespace) => Ok(Self::internal(&NamespaceName::parse_stored(namespace)?)),
            None => text.parse(),
        }
    }

    /// Deserializes a name as [`TopicName::parse_stored`] parses it.
    #[doc(hidden)]
    pub fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse_stored(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }

    /// Whether the topic stores its messages.
    pub fn is_persistent(&self) -> bool {
        !self.0.starts_with(NON_PERSISTENT)
    }

    /// The namespace that holds the topic.
    pub fn namespace(&self) -> NamespaceName {
        NamespaceName(self.split().0.into())
    }

    /// The name within the namespace.
    pub fn local_name(&self) -> &str {
        self.split().1
    }

    fn split(&self) -> (&str, &str) {
        let path = self.0.strip_prefix(NON_PERSISTENT).unwrap_or(&self.0);
        path.rsplit_once('/').unwrap_or(("", path))
    }
}

fn canonical_namespace(text: &str) -> Result<Arc<str>> {
    let (tenant, namespace) =
        text.split_once('/').ok_or_else(|| refuse("namespace", text, "write it as tenant/namespace"))?;
    part("tenant", tenant)?;
    part("namespace", namespace)?;
    Ok(text.into())
}

fn canonical_topic(text: &str) -> Result<Arc<str>> {
    let (scheme, path) = match text.strip_prefix(NON_PERSISTENT) {
        Some(path) => (NON_PERSISTENT, path),
        None => ("", text.strip_prefix(PERSISTENT).unwrap_or(text)),
    };
    let (namespace, name) = path.rsplit_once('/').unwrap_or(("public/default", path));
    if namespace.matches('/').count() != 1 {
        return Err(refuse("topic", text, "write it as name or as tenant/namespace/name"));
    }
    canonical_namespace(namespace)?;
    part("topic", name)?;
    let is_number = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if name.rsplit_once("-partition-").is_some_and(|(_, suffix)| is_number(suffix)) {
        return Err(refuse("topic", text, "the suffix -partition-N is reserved for partitions"));
    }
    Ok(format!("{scheme}{namespace}/{name}").into())
}

fn part<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    word(what, text, 249, "._-=:")
}

fn word<'a>(what: &str, text: &'a str, length_max: usize, marks: &str) -> Result<&'a str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    if text.is_empty() || text.len() > length_max || !text.chars().all(allowed) {
        return Err(refuse(what, text, &format!("use 1 to {length_max} of a-z A-Z 0-9 {marks}")));
    }
    if text == "." || text == ".." {
        return Err(refuse(what, text, "dots alone are not a name"));
    }
    Ok(text)
}

fn label(what: &str, text: &str) -> Result<Arc<str>> {
    if text.trim().is_empty() || text.len() > 255 || text.chars().any(char::is_control) {
        return Err(refuse(what, text, "use 1 to 255 bytes of printable text"));
    }
    Ok(text.into())
}

fn refuse(what: &str, text: &str, advice: &str) -> Error {
    let shown: String = text.chars().take(80).collect();
    let cut = if shown.len() < text.len() { "..." } else { "" };
    Error::invalid(format!("{shown:?}{cut} is not a valid {what} name: {advice}"))
}
