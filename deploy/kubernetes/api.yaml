apiVersion: apps/v1
kind: Deployment
metadata:
  name: tarry-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &api {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: *api
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: api
          image: tarry
          command: [tarry, serve, --host, 0.0.0.0, --port, "8400"]
          ports:
            - {name: http, containerPort: 8400}
          envFrom:
            - configMapRef: {name: tarry}
            - secretRef: {name: tarry}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every proxy has heard that the pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tarry-api
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tarry-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: api}
