# The images in these stacks are placeholders, so `wait: false` keeps Pulumi from waiting for their pods.
config:
  podfence:workerPools:
    - name: agents
      namespace: workers
      createNamespace: true
      image: example.com/agent:1.4
      wait: false
      ingress:
        - from: {namespace: ate-system, pods: {app: atenet-router}}
      egress:
        - to: [dns, apiServer]
        - to: internet
          ports: [443]
  podfence:controlPlanes:
    - name: clusters-dev
