//! What is wrong with a process's certificates, though it can run with them.

use geminga_protocol::Timestamp;
use geminga_protocol::rpc::tls;

use crate::Security;
use crate::certificates::Subject;

impl Security {
    /// What an operator should be told, as of `now`. Each says what to do.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let (settings, keys, mut warnings) = (self.settings(), self.keys(), Vec::new());
        let own = settings.identity.as_ref().zip(keys.identity.as_ref());
        let mut shown = Vec::from_iter(own.map(|(files, own)| (&files.certificate, own.cert.clone())));
        let stores = [("etcd", &settings.etcd), ("global-etcd", &settings.global_etcd)];
        for ((flag, files), loaded) in stores.into_iter().zip(&keys.etcd) {
            let name = files.as_ref().and_then(|files| Some(&files.identity.as_ref()?.certificate));
            let chain = loaded.as_ref().and_then(|tls| tls::certificates("", &tls.identity.as_ref()?.0).ok());
            let Some((name, chain)) = name.zip(chain) else { continue };
            // The store trusts whoever signed this, and so everything else that they signed.
            if keys.clients.as_ref().is_some_and(|clients| clients.subject(&chain, now).is_ok()) {
                warnings.push(format!(
                    "the CA in --client-ca also signs the certificate for --{flag}, so any client's certificate \
                     opens that store and with it every right: give it a CA of its own, or turn its own \
                     authentication on"
                ));
            }
            if shown.iter().all(|(other, _)| *other != name) {
                shown.push((name, chain));
            }
        }
        for (name, chain) in shown {
            let Some(Subject { starts, expires, .. }) = chain.first().and_then(|own| Subject::of(own)) else {
                continue;
            };
            let left = expires.since(now);
            if left < expires.since(starts) / 10 {
                let when = match left.as_secs() / 86_400 {
                    _ if left.is_zero() => "has expired".into(),
                    0 | 1 => "expires within 2 days".into(),
                    days => format!("expires in {days} days"),
                };
                warnings.push(format!("{} {when}: renew it, and send SIGHUP", name.display()));
            }
        }
        warnings
    }
}
