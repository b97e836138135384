//! Namespaces that follow an outside Kafka.

use std::time::Duration;

use geminga_protocol::admin::AdminClient;
use geminga_protocol::rpc::{Json, context};

use super::catalog::call;
use super::{Admin, CutOver, MirrorSource, MirrorStatus};
use crate::cluster::{Link, Patience, Repeat, answer, retry};
use crate::{NamespaceName, Result};

/// For how long a cut-over is asked again of brokers that fail.
const CUT_OVER_PATIENCE: Duration = Duration::from_secs(30);

/// Mirrors.
impl Admin {
    /// Makes a namespace that has no topics a mirror, and creates it if need be. One that is a mirror already goes on
    /// from where it is, with these settings. It fails if the source cannot be reached with them.
    pub async fn start_mirror(&self, namespace: &str, source: MirrorSource) -> Result<()> {
        let (namespace, source) = (namespace.parse::<NamespaceName>()?, Json(source));
        self.at_home(&namespace, Some(Repeat::Safe), call!(start_mirror(namespace, source))).await
    }

    /// Says how far behind a mirror is, and what is wrong with it.
    pub async fn mirror_status(&self, namespace: &str) -> Result<MirrorStatus> {
        let namespace = namespace.parse::<NamespaceName>()?;
        Ok(self.at_home(&namespace, None, call!(mirror_status(namespace))).await?.0)
    }

    /// Has a mirror stop copying and forget its credentials. The namespace still takes no writes.
    pub async fn stop_mirror(&self, namespace: &str) -> Result<()> {
        let namespace = namespace.parse::<NamespaceName>()?;
        self.at_home(&namespace, Some(Repeat::Safe), call!(stop_mirror(namespace))).await
    }

    /// Ends a mirror and lets clients write, or fails with `BUSY` and says what would be lost or repeated. It watches
    /// the source for a while, so the client's time-out does not apply.
    pub async fn cut_over_mirror(&self, namespace: &str, terms: CutOver) -> Result<()> {
        let namespace = &namespace.parse::<NamespaceName>()?;
        let probe = |link: Link<AdminClient>| async move {
            link.mirror_status(context(), namespace.clone()).await.map(|status| status.map(|_| link))
        };
        let attempt = |_| async move {
            let link = self.at_home(namespace, None, probe).await?;
            answer(link.cut_over_mirror(context(), namespace.clone(), Json(terms)).await)
        };
        retry(Patience::WhileFailing(CUT_OVER_PATIENCE), Repeat::Safe, attempt).await
    }
}
