//! The typed client.

use geminga_client::{Client, ErrorCode, Result};

use crate::security::matrix::{Attempt, Deed, Outcome, Proof};

pub async fn attempt(cell: &Attempt<'_>) -> Outcome {
    match act(cell).await {
        Ok(()) => Outcome::Done,
        Err(error) if error.code() == ErrorCode::FORBIDDEN => Outcome::Forbidden,
        Err(error) if error.code() == ErrorCode::UNAUTHENTICATED => Outcome::Unauthenticated,
        Err(error) => panic!("{error}"),
    }
}

async fn act(cell: &Attempt<'_>) -> Result<()> {
    let builder = Client::builder(&cell.address);
    let builder = if cell.is_tls { builder.tls_ca(cell.secured.keys.read("ca.pem")) } else { builder };
    let file = |kind| cell.keys.read(&format!("{}.{kind}", cell.role));
    let builder = match cell.proof {
        Proof::Nothing => builder,
        Proof::Token => builder.token(cell.token()),
        Proof::Password => builder.password(cell.role, cell.password()),
        Proof::Certificate => builder.tls_identity(file("pem"), file("key")),
    };
    let client = builder.connect_lazily()?;
    let (admin, topic, name) = (client.admin(), cell.topic(), cell.new_name());
    match cell.deed {
        Deed::Describe => admin.describe_topic(&topic).await.map(drop),
        Deed::Produce => {
            let producer = client.producer::<String>(&topic).open().await?;
            producer.send("native").await.unwrap().await.unwrap();
            Ok(producer.close().await?)
        }
        Deed::Consume => {
            client.reader::<String>(&topic).open().await?.receive().await.map(|first| drop(first.unwrap()))
        }
        Deed::CreateTopic => {
            admin.create_topic(&format!("{}/{name}", cell.namespace), None, Default::default()).await
        }
        Deed::CreateNamespace => {
            admin.create_namespace(&format!("{}/{name}", cell.tenant()), Default::default()).await
        }
        Deed::Monitor => admin.cluster_status().await.map(drop),
        Deed::CreateTenant => admin.create_tenant(&name, None, Default::default()).await,
    }
}
