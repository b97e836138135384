//! The top of a node's actor tree. It only holds children, so that it has no way to fail.

use geminga_runtime::{Actor, Address, Cx, Failure, spawn_root};

use crate::NodeError;

pub struct Top;

/// Starts children.
type Graft = Box<dyn FnOnce(&mut Cx<Top>) + Send>;

impl Actor for Top {
    type Msg = Graft;
    const KIND: &'static str = "node";

    fn handle(&mut self, start_part: Graft, cx: &mut Cx<Self>) -> Result<(), Failure> {
        start_part(cx);
        Ok(())
    }
}

/// Owns the tree. Dropping it ends every actor at once, as a crash would.
pub struct Root(pub Address<Graft>);

impl Root {
    pub fn spawn(name: &str) -> Self {
        Self(spawn_root(name, |_| Top))
    }

    /// Starts a part of the node as children of the top actor.
    pub async fn start_part<T: Send + 'static>(
        &self,
        start: impl FnOnce(&mut Cx<Top>) -> T + Send + 'static,
    ) -> Result<T, NodeError> {
        let started =
            self.0.ask(|reply| Box::new(move |cx: &mut Cx<Top>| drop(reply.send(start(cx)))) as Graft);
        started.await.ok_or_else(|| self.failure())
    }

    pub fn failure(&self) -> NodeError {
        NodeError::new(format!("{:?} failed: start it again", self.0))
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        self.0.stop();
    }
}
