//! The APIs of consumer groups.

use crate::api::Request;
use crate::session::Session;
use crate::wire::{Malformed, Writer};

pub(crate) async fn handle(_session: &Session, _request: Request) -> Result<Writer, Malformed> {
    Err(Malformed("consumer groups are not served"))
}
