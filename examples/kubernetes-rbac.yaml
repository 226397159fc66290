# All that GPU Portal needs on a Kubernetes cluster (1.30 or later):
#   kubectl apply -f kubernetes-rbac.yaml
#   kubectl -n gpu-portal-system create token gpu-portal --duration=2160h > TOKEN_FILE
# The portal reads the file for each call, so a new token needs no restart.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-portal-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-portal
  namespace: gpu-portal-system
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-portal
rules:
  - apiGroups: [""]
    resources: [nodes, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [get, create, patch]
  # list: what is in use on each node. create: dry runs. patch: stopping a pod while keeping its log.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, create, patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A job's code.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch]
  # Each person's own secrets. The portal can reach no Secret of another name.
  # create and patch: storing. get: masking logs. list and delete: erasing a person.
  # Without this rule, everything but secrets works.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gpu-portal-user-secrets]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-portal
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-portal
subjects:
  - kind: ServiceAccount
    name: gpu-portal
    namespace: gpu-portal-system
---
# A role cannot name namespaces that do not exist yet, so this keeps the portal's writes to its own.
# Change "portal-" if the portal is given another prefix.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-portal
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", batch, networking.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [namespaces, resourcequotas, configmaps, secrets, pods, jobs, networkpolicies]
  matchConditions:
    - name: from-the-portal
      expression: request.userInfo.username == "system:serviceaccount:gpu-portal-system:gpu-portal"
  validations:
    - expression: >-
        (request.resource.resource == "namespaces" ? request.name : request.namespace).startsWith("portal-")
      message: GPU Portal may write only to its own namespaces.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-portal
spec:
  policyName: gpu-portal
  validationActions: [Deny]
