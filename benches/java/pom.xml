<?xml version="1.0" encoding="UTF-8"?>
<!-- For the baseline's client and the formatter. The Makefile compiles against the SDK's jar. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>io.ackgate</groupId>
  <artifactId>bench</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>io.nats</groupId>
      <artifactId>jnats</artifactId>
      <version>2.26.4</version>
    </dependency>
  </dependencies>
</project>
