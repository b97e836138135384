//! A method on the wire: its place in its service, which both a request and its reply begin with.
//!
//! Every method returns a [`Result`](crate::Result), so a refusal can be written for a method that is unknown: it
//! is the method's number and then an `Err`, which reads the same whatever the `Ok` would have been.

use std::collections::VecDeque;

use serde::de::{DeserializeOwned, Error as _, Visitor, value};
use serde::{Deserialize, Deserializer, Serialize};

use super::wrappers::with_payloads;
use crate::{Error, ErrorCode};

/// The names of a service's methods in the order of their numbers, given the request type that tarpc generates.
pub fn methods<Request: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    let _ = Request::deserialize(VariantNames(&mut names));
    names
}

/// The argument of a method that is gone, and that keeps its place so that the later methods keep their numbers.
///
/// It has no values, so no call of the method can be made or decoded. The method's name begins with `retired`, by which
/// a server knows to answer an older caller with `UNSUPPORTED`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Retired {}

/// The reply to a call of a method that the server does not have.
#[derive(Debug, Serialize)]
pub struct UnknownMethod {
    method: u32,
    refusal: Result<(), Error>,
}

impl UnknownMethod {
    pub(super) fn new(method: u32) -> Self {
        let message =
            format!("the server is older than its caller, and has no method {method}: upgrade the server");
        Self { method, refusal: Err(Error::new(ErrorCode::UNSUPPORTED, message)) }
    }

    pub(super) fn retired(method: u32) -> Self {
        let message = format!(
            "the server is newer than its caller, and has retired method {method}: upgrade the caller"
        );
        Self { method, refusal: Err(Error::new(ErrorCode::UNSUPPORTED, message)) }
    }

    /// The reply as the caller would read it from the wire.
    pub(super) fn into_reply<Reply: DeserializeOwned>(self) -> postcard::Result<Reply> {
        postcard::from_bytes(&postcard::to_stdvec(&self)?)
    }
}

/// The number of the method that a request calls.
pub(super) fn number_of(request: &impl Serialize) -> postcard::Result<u32> {
    let (head, _) = with_payloads(VecDeque::new(), || postcard::to_stdvec(request));
    postcard::from_bytes(&head?)
}

/// Notes the variants that an enum's `Deserialize` declares, and reads nothing.
struct VariantNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for VariantNames<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(value::Error::custom("there is nothing to read"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
