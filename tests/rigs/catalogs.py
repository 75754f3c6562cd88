"""Catalogs with the columns of SkyPilot's for each cloud, and made-up prices."""

AWS = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,Arch
g5.xlarge,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.0,0.300000,us-east-1,use1-az1,x86_64
g5.xlarge,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.0,0.500000,us-east-1,use1-az2,x86_64
g5.xlarge,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.0,,us-east-1,use1-az4,x86_64
g5.xlarge,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.5,,eu-west-1,euw1-az1,x86_64
g5.12xlarge,A10G,4.0,48.0,192.0,,6.0,2.000000,us-east-1,use1-az1,x86_64
m5.large,,,2.0,8.0,,0.1,0.040000,us-east-1,use1-az1,x86_64
"""
GCP = """\
InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,GpuInfo,Region,AvailabilityZone,Price,SpotPrice
n1-standard-8,8.0,30.0,,,,us-west1,us-west1-a,0.4,0.1
a2-highgpu-2g,24.0,170.0,,,,us-west1,us-west1-a,1.5,0.5
a4-highgpu-8g,224.0,3968.0,,,,us-west1,us-west1-a,0.0,0.0
g2-standard-24,24.0,96.0,,,,us-west1,us-west1-a,1.0,0.4
,,,T4,1,T4,us-west1,us-west1-a,0.35,0.15
,,,T4,2,T4,us-west1,us-west1-a,0.7,0.3
,,,A100,2,A100,us-west1,us-west1-a,6.0,2.0
,,,L4,2,L4,us-west1,us-west1-a,1.1,
,,,B200,8,B200,us-west1,us-west1-a,90.0,30.0
,,,tpu-v4-8,1,tpu-v4-8,us-west1,us-west1-a,12.0,4.0
,,,tpu-v6e-8,1,tpu-v6e-8,us-west1,us-west1-a,20.0,700.0
"""
AZURE = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,Generation
Standard_NC4as_T4_v3,T4,1,4.0,28,T4,0.5,0.2,westus2,"V1,V2"
Standard_NC40ads_H100_v5,H100,1,40.0,320,H100,0.0,0.0,westus2,V2
"""
