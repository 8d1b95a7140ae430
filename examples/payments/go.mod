module github.com/ackgate/ackgate/examples/payments

go 1.25.0

require (
	github.com/ackgate/ackgate/clients/go v0.0.0
	github.com/mattn/go-sqlite3 v1.14.53
)

require (
	golang.org/x/net v0.57.0 // indirect
	golang.org/x/sys v0.47.0 // indirect
	golang.org/x/text v0.40.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260706201446-f0a921348800 // indirect
	google.golang.org/grpc v1.84.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/ackgate/ackgate/clients/go => ../../clients/go
