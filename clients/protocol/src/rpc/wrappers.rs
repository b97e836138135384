//! Field types that change how a value crosses the wire.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    /// The payloads of the frame being encoded or decoded. serde offers no other way to hand `Bytes`
    /// past a format without copying them. Both directions are synchronous, so no task sees another's.
    static PAYLOADS: RefCell<Option<VecDeque<Bytes>>> = const { RefCell::new(None) };
}

/// Runs `work` with `payloads` as the frame's, and returns those that are there afterwards.
pub(super) fn with_payloads<T>(payloads: VecDeque<Bytes>, work: impl FnOnce() -> T) -> (T, VecDeque<Bytes>) {
    PAYLOADS.set(Some(payloads));
    let result = work();
    (result, PAYLOADS.take().unwrap_or_default())
}

/// Bytes that travel behind a frame's structured part, with no copy. They serialize only within a frame.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload(pub Bytes);

impl std::fmt::Debug for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Payload({} bytes)", self.0.len())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PAYLOADS
            .with_borrow_mut(|payloads| payloads.as_mut().map(|payloads| payloads.push_back(self.0.clone())))
            .ok_or_else(|| S::Error::custom("a payload outside a frame"))?;
        self.0.len().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let length = usize::deserialize(deserializer)?;
        PAYLOADS
            .with_borrow_mut(|payloads| {
                let rest = payloads.as_mut()?.front_mut().filter(|rest| rest.len() >= length)?;
                Some(Self(rest.split_to(length)))
            })
            .ok_or_else(|| D::Error::custom("a payload runs past its frame"))
    }
}

/// A value that travels as JSON text, so that either side may know fields that the other does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// A value that travels as a Protocol Buffers message, so that either side may know fields that the other does not.
///
/// Its bytes are copied, so entries travel beside it as [`Payload`]s.
#[cfg(feature = "tagged")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tagged<T>(pub T);

#[cfg(feature = "tagged")]
impl<T: prost::Message> Serialize for Tagged<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.encode_to_vec())
    }
}

#[cfg(feature = "tagged")]
impl<'de, T: prost::Message + Default> Deserialize<'de> for Tagged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}
