<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the released peers. Each profile is one class path: the broker and DataProxy need different Kafka clients. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dp</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <inlong.version>2.4.0</inlong.version>
    <kafka.version>4.4.0</kafka.version>
  </properties>

  <profiles>
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-simple</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>inlong</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.inlong</groupId>
          <artifactId>dataproxy-sdk</artifactId>
          <version>${inlong.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.inlong</groupId>
          <artifactId>dataproxy-source</artifactId>
          <version>${inlong.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
