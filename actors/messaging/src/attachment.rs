//! The rule for a producer or a consumer that attaches again: its newer attachment replaces its older one.

use geminga_protocol::messaging::Instance;
use geminga_protocol::{Error, ErrorCode, Result};

/// Which of the `attached` a request replaces, if its instance has attached before.
///
/// A client whose second try hangs makes a third, and the second may then arrive last. It is refused, since it would
/// replace the attachment that the client is using. `kind` is what the refusal calls the client.
pub(crate) fn replaced_by<Id>(
    request: Instance,
    mut attached: impl Iterator<Item = (Id, Instance)>,
    kind: &str,
) -> Result<Option<Id>> {
    let Some((id, earlier)) = attached.find(|(_, instance)| instance.id == request.id) else {
        return Ok(None);
    };
    if earlier.attempt > request.attempt {
        return Err(Error::new(
            ErrorCode::DETACHED,
            format!("the {kind} has attached again since this request"),
        ));
    }
    Ok(Some(id))
}
