module podfence.local/enforcer

go 1.25

require sigs.k8s.io/kube-network-policies v0.7.0
