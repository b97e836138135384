//! The routes of the HTTP ports.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::security::http;
use crate::security::matrix::{Attempt, Deed, Outcome, Proof};

pub async fn admin(cell: &Attempt<'_>) -> Outcome {
    let (topic, name) = (cell.topic(), cell.new_name());
    let request = match cell.deed {
        Deed::Describe => format!("GET /admin/v2/persistent/{topic}/subscriptions"),
        Deed::Consume => format!("PUT /admin/v2/persistent/{topic}/subscription/{name}"),
        Deed::CreateTopic => format!("PUT /admin/v2/persistent/{}/{name}", cell.namespace),
        Deed::CreateNamespace => format!("PUT /admin/v2/namespaces/{}/{name}", cell.tenant()),
        Deed::CreateTenant => format!("PUT /admin/v2/tenants/{name}"),
        Deed::Monitor => "GET /metrics".into(),
        Deed::Produce => unreachable!(),
    };
    send(cell, &request).await
}

pub async fn lookup(cell: &Attempt<'_>) -> Outcome {
    send(cell, &format!("GET /lookup/v2/topic/persistent/{}", cell.topic())).await
}

pub async fn console(cell: &Attempt<'_>) -> Outcome {
    let report = match cell.deed {
        Deed::Describe => format!("topic?name={}", cell.topic()),
        Deed::Consume => format!("messages?topic={}&partition=0", cell.topic()),
        _ => "actors".into(),
    };
    send(cell, &format!("GET /console/api/{report}")).await
}

/// The value of the `Authorization` header.
pub fn authorization(cell: &Attempt<'_>) -> Option<String> {
    match cell.proof {
        Proof::Token => Some(format!("Bearer {}", cell.token())),
        Proof::Password => {
            Some(format!("Basic {}", STANDARD.encode(format!("{}:{}", cell.role, cell.password()))))
        }
        Proof::Nothing | Proof::Certificate => None,
    }
}

async fn send(cell: &Attempt<'_>, request: &str) -> Outcome {
    let header = authorization(cell).map(|value| format!("Authorization: {value}\r\n")).unwrap_or_default();
    match http(&*cell.network(), &cell.address, request, &header, "").await {
        (200 | 204, _) => Outcome::Done,
        (403, _) => Outcome::Forbidden,
        (401, response) if response.contains("www-authenticate: ") => Outcome::Unauthenticated,
        // TLS itself refuses a certificate.
        (0, _) if cell.proof == Proof::Certificate => Outcome::Unauthenticated,
        (_, response) => panic!("{request}: {response}"),
    }
}
