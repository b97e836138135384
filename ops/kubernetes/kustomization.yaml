# One region, with TLS and authentication. docs/deploying.md says how to make its three secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: geminga
resources: [etcd.yaml, storage.yaml, broker.yaml]
# A change to the file changes this map's name, which restarts the nodes one at a time.
configMapGenerator:
  - name: geminga
    files: [geminga.toml]
# Point these at your own copies.
images:
  - { name: geminga, newName: geminga, newTag: 0.1.0 }
  - { name: geminga-etcd, newName: geminga-etcd, newTag: latest }
